"""Finds misspelt fields. Rouse's CRDs keep unknown fields, so a typo would silently lift a limit."""

from collections.abc import Iterator
from difflib import get_close_matches

from cache.model.queue import Problem
from controlplane.kube.crds.table import DEFINITIONS
from watchers.api.protocol import Object
from watchers.queues.queue_kinds import Key
from watchers.readers.fields import Fields

_SPECS = {(each.group, each.kind): each.spec or {} for each in DEFINITIONS}
_LIKENESS = 0.75


def misspelling(key: Key, obj: Object) -> Problem | None:
    slip = next(_slips(Fields(obj).child("spec"), _SPECS[key.kind.group, key.kind.name]), None)
    return Problem("UnknownField", f"{key}: {slip}") if slip else None


def _slips(fields: Fields, schema: Object) -> Iterator[str]:
    known = schema.get("properties", {})
    for name in fields.raw:
        if name not in known:
            absent = {each.lower(): each for each in known if each not in fields.raw}
            for meant in get_close_matches(name[:64].lower(), absent, 1, _LIKENESS):
                yield f"{fields.path(name)} is ignored; did you mean {absent[meant]}?"
        elif "properties" in known[name]:
            yield from _slips(fields.child(name), known[name])
        elif "properties" in (items := known[name].get("items", {})):
            for item in fields.children(name):
                # A CRD cannot say that the nodes of a tree are all alike.
                yield from _slips(item, schema if name == "children" else items)
