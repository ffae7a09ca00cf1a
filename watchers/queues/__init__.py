"""Queue objects of every dialect, and how they become one tree."""
