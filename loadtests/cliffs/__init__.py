"""Looks for inputs that cost far more than their neighbours."""
