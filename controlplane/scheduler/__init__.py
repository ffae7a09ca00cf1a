"""From a waiting job to its bound pods."""
