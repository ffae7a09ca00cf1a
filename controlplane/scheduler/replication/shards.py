"""Rendezvous hashing: a replica that joins or leaves moves only its own share."""

import hashlib
from functools import lru_cache


@lru_cache(maxsize=4096)  # Each change of the replicas leaves an entry for every shard behind.
def owner(shard: str, replicas: tuple[str, ...]) -> str | None:
    return max(replicas, key=lambda replica: hashlib.blake2b(f"{replica}\n{shard}".encode()).digest(), default=None)
