"""The MultiKueue admission check."""
