"""The capacity that is set aside for work which does not use it yet."""
