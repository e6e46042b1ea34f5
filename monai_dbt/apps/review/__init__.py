"""A local web page on which a radiologist reads a detector's marks and corrects them."""
