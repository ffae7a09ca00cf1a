"""The names under which Volcano's vGPU and HAMi share GPUs.

Both come from one device plugin, and differ in little else."""

from typing import NamedTuple

from cache.model.cards import NVIDIA, Agent

BY_ID = "card-ids"
"""The kind of an allocation whose parts are (id, memory, compute), as a bound pod's annotation has them."""


class Names(NamedTuple):
    number: str
    memory: str
    """In MiB of each card, as the percentages are of each card."""
    percentage: str
    cores: str
    register: str
    """The annotation in which a node lists its cards."""
    prefix: str
    """Of the annotations about a bind."""
    allocated: str
    to_allocate: str


_VOLCANO, _HAMI = "volcano.sh/", "hami.io/"
NAMES = {
    Agent.VOLCANO: Names(
        *(f"{_VOLCANO}vgpu-{each}" for each in ("number", "memory", "memory-percentage", "cores")),
        *(_VOLCANO + each for each in ("node-vgpu-register", "", "vgpu-ids-new", "devices-to-allocate")),
    ),
    Agent.HAMI: Names(
        *(NVIDIA + each for each in ("", "mem", "mem-percentage", "cores")),
        *(_HAMI + each for each in ("node-nvidia-register", "", "vgpu-devices-allocated", "vgpu-devices-to-allocate")),
    ),
}
