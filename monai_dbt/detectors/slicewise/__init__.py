"""A 2D network as a detector of volumes."""
