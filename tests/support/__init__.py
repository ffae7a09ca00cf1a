"""What tests of different subjects share."""
