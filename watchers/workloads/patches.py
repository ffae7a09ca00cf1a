"""How admission adds to the pods of a job whose templates cannot be edited."""

from collections.abc import Callable
from typing import NamedTuple

from watchers.api.protocol import Object
from watchers.readers.fields import Fields, Raw


class Patches(NamedTuple):
    """A patch is a part of a pod template. A job's patches can be written only while it is suspended."""

    write: Callable[[Object, dict[str, Object]], None]
    """Replaces admission's patches with these, which are by pod set."""
    read: Callable[[Fields], dict[str, Fields]]
    field: str


def patched(template: Raw, patch: Fields) -> Object:
    """Return the template with the parts of the patch that bear on placement."""
    made = dict(template)
    for part, key in (("metadata", "labels"), ("metadata", "annotations"), ("spec", "nodeSelector")):
        if more := patch.child(part).child(key).raw:
            holder = Fields(made).child(part)
            made[part] = {**holder.raw, key: {**holder.child(key).raw, **more}}
    spec, given = dict(Fields(made).child("spec").raw), patch.child("spec")
    spec |= {key: given.raw[key] for key in ("affinity", "tolerations", "schedulingGates") if given.has(key)}
    if given.has("volumes"):
        volumes = (*Fields(spec).children("volumes"), *given.children("volumes"))
        spec["volumes"] = list({volume.text("name"): volume.raw for volume in volumes}.values())
    return made | {"spec": spec}
