"""Which breast a DICOM image says that it shows, and from where."""

from monai_dbt.io.dicom.header import Header

_VIEWS = {"399162004": "CC", "R-10242": "CC", "399368009": "MLO", "R-10226": "MLO"}


def laterality_of(header: Header) -> str | None:
    """``L`` or ``R``, if stated."""
    names = ("FrameLaterality", "ImageLaterality", "Laterality")
    sides = (header.holder("FrameAnatomySequence", name).get(name) for name in names)
    return next((str(side) for side in sides if side), None)


def view_of(header: Header) -> str | None:
    """``CC`` or ``MLO`` by the view's code, else ViewPosition, if stated."""
    coded = [_VIEWS.get(str(item.get("CodeValue"))) for item in header.dataset.get("ViewCodeSequence") or ()]
    return next(filter(None, [*coded, header.text("ViewPosition")]), None)
