"""How much more memory this process and its children may take before the kernel would kill some or all of them."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_PROC, _CGROUP = Path("/proc"), Path("/sys/fs/cgroup")
_KEPT_SHARE, _KEPT_BYTES = 0.1, 64 << 20
"""Of a limit, whichever is more is kept free, for what is taken between two checks."""
_UNLIMITED = 1 << 60


class _Layout(NamedTuple):
    folder: str
    limit: str
    used: str
    reclaimable: tuple[str, str]


_BY_CONTROLLER = {
    "": _Layout("", "memory.max", "memory.current", ("inactive_file", "active_file")),
    "memory": _Layout(
        "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_inactive_file", "total_active_file")
    ),
}


def headroom() -> int:
    """Return the least bytes that the machine, the process's cgroup (v1 or v2) and those above it have to spare."""
    spare = [sys.maxsize]
    with suppress(OSError, KeyError):
        spare.append(1024 * _figures(_PROC / "meminfo")["MemAvailable:"] - _KEPT_BYTES)
        for line in (_PROC / "self/cgroup").read_text().splitlines():
            _, controller, path = line.split(":", 2)
            if layout := _BY_CONTROLLER.get(controller):
                # In a container the path may not exist, and the top folder is then the container's own.
                own = Path(path.lstrip("/"))
                spare += (_spare_in(_CGROUP / layout.folder / each, layout) for each in (own, *own.parents))
    return min(spare)


def data_size() -> int:
    """Return the bytes of this process that count against RLIMIT_DATA. Raises OSError without Linux's /proc."""
    return 1024 * _figures(Path("/proc/self/status"))["VmData:"]


def _spare_in(group: Path, layout: _Layout) -> int:
    with suppress(OSError, ValueError):
        if (limit := int((group / layout.limit).read_bytes())) < _UNLIMITED:
            parts = _figures(group / "memory.stat")
            used = int((group / layout.used).read_bytes()) - sum(parts.get(name, 0) for name in layout.reclaimable)
            return limit - used - max(int(_KEPT_SHARE * limit), _KEPT_BYTES)
    return sys.maxsize


def _figures(file: Path) -> dict[str, int]:
    lines = map(str.split, file.read_text().splitlines())
    return {words[0]: int(words[1]) for words in lines if len(words) > 1 and words[1].isdecimal()}
