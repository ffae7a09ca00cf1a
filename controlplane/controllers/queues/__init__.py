"""Side controllers of the queue objects."""
