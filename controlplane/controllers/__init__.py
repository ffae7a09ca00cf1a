"""The controllers that run beside the scheduler."""
