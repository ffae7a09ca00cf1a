from watchers.queues.catalog import READERS
from watchers.queues.queue_kinds import key_of

_KINDS = {(kind.group, kind.name): kind for kind in READERS}


def queue_key(obj):
    """The object's key in the catalog, or None for an object of another kind."""
    kind = _KINDS.get((obj.get("apiVersion", "").partition("/")[0], obj["kind"]))
    return kind and key_of(kind, obj)
