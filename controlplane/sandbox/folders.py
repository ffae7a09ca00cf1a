"""Folders that belong to one process at a time. The kernel drops a lock when its holder dies, however it dies."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PREFIX = "rouse-sandbox-"
_OWNED = ".owned"
_MEMORY = Path("/dev/shm")
_MEMORY_NEEDED = 2 << 30


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Lock the folder. Raise BlockingIOError if another process has locked it."""
    import fcntl  # Missing on Windows, which must get as far as being told that it has no sandbox.

    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def scratch_folder(*, in_memory: bool = False) -> Iterator[Path]:
    """Make a private folder that goes on exit or, after a kill -9, when the next one is made beside it."""
    parent = _MEMORY if in_memory and _memory_has_room() else Path(tempfile.gettempdir())
    _remove_abandoned(parent)
    folder = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent))
    with locked(folder):
        try:
            # Marked only once it is locked, so that a folder in the making is never taken for an abandoned one.
            (folder / _OWNED).touch()
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _memory_has_room() -> bool:
    return os.access(_MEMORY, os.W_OK) and shutil.disk_usage(_MEMORY).free >= _MEMORY_NEEDED


def _remove_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{PREFIX}*"):
        with suppress(OSError):
            if (folder / _OWNED).stat().st_uid == os.getuid():
                with locked(folder):
                    shutil.rmtree(folder)
