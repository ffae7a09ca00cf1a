"""Whether the container is close to its memory limit, at which the kernel would kill all of its processes."""

from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
_MOST_USED = 0.9
_RECLAIMABLE = "inactive_file", "active_file"


def is_short_of_memory() -> bool:
    """False without a limit, and with cgroup v1, which kills only the one process that has asked to go first."""
    try:
        limit, used = (int((_CGROUP / name).read_bytes()) for name in ("memory.max", "memory.current"))
        parts = dict(line.split() for line in (_CGROUP / "memory.stat").read_text().splitlines())
        return used - sum(int(parts.get(name, 0)) for name in _RECLAIMABLE) > _MOST_USED * limit
    except (OSError, ValueError):
        return False
