"""Other programs' and collections' formats."""
