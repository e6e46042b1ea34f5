"""The base of every group of settings that users can change or that a model file stores."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from monai_dbt.core.errors import InputError


class Settings(BaseModel):
    """Frozen, typed and range-checked values."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def checked(cls, values: Any, source: str = "setting") -> Self:
        """Build from plain data. A wrong value raises ``InputError``, which names it after ``source``."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = (
                f"{source} {'.'.join(map(str, each['loc']))} = {each['input']!r:.60}: {each['msg']}"
                for each in error.errors()[:5]
            )
            raise InputError("\n".join(problems)) from None
