"""What Rouse tells its operators."""
