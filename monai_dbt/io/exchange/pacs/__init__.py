"""Makes a dataset from a PACS export, its annotations and a spreadsheet."""
