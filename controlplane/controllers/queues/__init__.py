"""The controllers of queue objects: their status, Volcano's Commands, and the managed flavors and classes."""
