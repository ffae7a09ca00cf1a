"""Room that other work must leave first: by eviction, or by ending."""
