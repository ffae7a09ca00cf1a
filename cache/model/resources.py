"""Amounts of resources, as exact integers: thousandths for cpu, whole units for everything else."""

import re
from collections.abc import Mapping
from functools import lru_cache

Resources = tuple[tuple[str, int], ...]
"""(name, amount) pairs, sorted by name, with no zero amounts."""

CPU = "cpu"
MEMORY = "memory"
PODS = "pods"
MAX_AMOUNT = 2**63 - 1

# Not every extended resource is an accelerator: network interfaces and /dev/kvm are offered by ordinary nodes.
# HAMi's and Volcano's amounts of a shared card come beside a number of cards, which is what counts.
_ACCELERATOR = re.compile(
    r"/(?!gpumem|gpucores|vgpu-mem|vgpu-cores).*(gpu|fpga|tpu|npu|neuron|gaudi|ascend|mig-)", re.I
)


def resources(amounts: Mapping[str, int]) -> Resources:
    return tuple(sorted((name, amount) for name, amount in amounts.items() if amount))


@lru_cache(maxsize=1024)
def is_accelerator(name: str) -> bool:
    return _ACCELERATOR.search(name) is not None
