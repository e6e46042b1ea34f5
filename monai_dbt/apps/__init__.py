"""Programs that keep running: the page on which marks are reviewed, and the DICOM node."""
