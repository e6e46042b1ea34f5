"""The DICOM node: it takes volumes by C-STORE, finds masses in them, and sends its reports to an archive."""

from monai_dbt.apps.node.receiving import Limits
from monai_dbt.apps.node.service import Node

__all__ = ["Limits", "Node"]
