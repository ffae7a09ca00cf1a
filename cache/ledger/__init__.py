"""The ordered log of claims that keeps replicas from giving the same room away twice."""
