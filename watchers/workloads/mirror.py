"""A sink that takes the replies to our own writes as well as the watch, and passes on whichever is newer."""

from collections.abc import Callable

import orjson
import zstandard

from watchers.api.protocol import Object
from watchers.readers.fields import UnreadableError

_GONE = 2**64
_compress, _decompress = zstandard.ZstdCompressor(level=1).compress, zstandard.ZstdDecompressor().decompress


class Mirror:
    def __init__(
        self, store: Callable[[str, Object | None], None], on_reached: Callable[[int], None] = lambda _: None
    ) -> None:
        """`store` files an object under its uid, or with None removes it."""
        self._store, self._on_reached = store, on_reached
        self._versions: dict[str, int] = {}
        self._unwatched: dict[str, int] = {}
        """Known from a reply only. The informer would not notice that a list lacks them."""
        self._reached = 0

    def key(self, obj: Object) -> str:
        return str(obj["metadata"]["uid"])

    def put(self, obj: Object) -> None:
        self._unwatched.pop(self.key(obj), None)
        self._take(obj)

    def replied(self, obj: Object) -> None:
        uid, version = self.key(obj), version_of(obj)
        if version > self._reached:  # Otherwise the watch has shown it, and perhaps its deletion too.
            if uid not in self._versions:
                self._unwatched[uid] = version
            self._take(obj)

    def gone(self, uid: str) -> None:
        """Forget an object that a reply shows to be gone.

        What the watch still has to show of it must not bring it back."""
        if self._versions.get(uid, _GONE) != _GONE:
            self._versions[uid] = _GONE
            self._store(uid, None)

    def remove(self, key: str) -> None:
        self._unwatched.pop(key, None)
        if self._versions.pop(key, _GONE) != _GONE:
            self._store(key, None)

    def reached(self, version: int) -> None:
        self._reached = version
        for uid in [uid for uid, seen in self._unwatched.items() if seen <= version]:
            self.remove(uid)
        self._on_reached(version)

    def _take(self, obj: Object) -> None:
        uid, version = self.key(obj), version_of(obj)
        if version > self._versions.get(uid, -1):
            self._versions[uid] = version
            self._store(uid, obj)


def version_of(obj: Object) -> int:
    return int(obj["metadata"]["resourceVersion"])


def pack(obj: Object) -> bytes:
    """Return the object as compressed JSON. An update without managedFields leaves them as they are, so they go."""
    metadata = {key: value for key, value in obj["metadata"].items() if key != "managedFields"}
    try:
        return bytes(memoryview(_compress(orjson.dumps(obj | {"metadata": metadata}))))  # Its buffer has room to spare.
    except TypeError as error:
        name = f"{obj.get('kind', 'object')} {metadata.get('name')!r}"
        raise UnreadableError(f"{name}: is nested too deeply, or is not valid Unicode ({error})") from None


def unpack(packed: bytes) -> Object:
    obj: Object = orjson.loads(_decompress(packed))
    return obj
