"""Reading DICOM: what a file is, its geometry, its windows and its pixels."""
