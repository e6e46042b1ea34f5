"""The work behind each command and bundle."""
