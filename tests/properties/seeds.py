"""Which seeds a property test runs. `PROPERTY_SEEDS=first:end` chooses others."""

import os

import pytest

BATCH, QUICK, DEFAULT = 25, 25, 175


def batches():
    first, _, end = os.environ.get("PROPERTY_SEEDS", str(DEFAULT)).rpartition(":")
    for start in range(int(first or 0), int(end), BATCH):
        seeds = range(start, min(start + BATCH, int(end)))
        yield pytest.param(seeds, id=f"{start}:{seeds.stop}", marks=[pytest.mark.slow] if start >= QUICK else [])


def each_seed(seeds, check):
    for seed in seeds:
        try:
            check(seed)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
