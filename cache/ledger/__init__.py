"""The ordered log of reservations that keeps replicas from giving the same room away twice."""
