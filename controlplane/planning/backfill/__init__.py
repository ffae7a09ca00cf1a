"""Reserves capacity for a job that has waited long, as running work ends."""
