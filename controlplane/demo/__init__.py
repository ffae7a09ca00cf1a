"""What `rouse demo` shows."""
