import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of real images, tables and known answers. Tests that need it skip without it."""
    folder = os.environ.get("MONAI_DBT_TEST_DATA")
    if not folder:
        pytest.skip("MONAI_DBT_TEST_DATA is not set")
    return Path(folder)
