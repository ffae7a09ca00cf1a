"""Rendezvous hashing: a replica that joins or leaves moves only its own share."""

import hashlib
from functools import lru_cache


@lru_cache(maxsize=1 << 16)
def owner(shard: str, replicas: tuple[str, ...]) -> str | None:
    return max(replicas, key=lambda replica: hashlib.blake2b(f"{replica}\n{shard}".encode()).digest(), default=None)
