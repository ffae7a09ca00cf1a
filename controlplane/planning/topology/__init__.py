"""Places a job whose pods must or should be near each other, or apart from other groups."""
