"""What an object keeps alive, counted so that two counts can be compared."""

import gc
from collections import Counter, deque
from types import CodeType, FunctionType, ModuleType

_CONTAINERS = (dict, list, set, deque)
_PRODUCT = ("cache.", "watchers.", "controlplane.")


def holdings(*roots, without=lambda _: False):
    """Rouse's objects by class, and the entries of containers by the `Class.attribute` under which they hang."""
    counts, seen, due = Counter(), set(), deque((root, "") for root in roots)
    while due:
        thing, place = due.popleft()
        if id(thing) in seen or isinstance(thing, type | ModuleType | CodeType) or without(thing):
            continue
        seen.add(id(thing))
        kind = type(thing)
        if isinstance(thing, _CONTAINERS):
            counts[place] += len(thing)
        if isinstance(thing, FunctionType):
            due.extend((cell, place) for cell in thing.__closure__ or ())
        elif kind.__module__.startswith(_PRODUCT) and not isinstance(thing, _CONTAINERS):
            counts[kind.__name__] += 1
            due.extend((value, f"{kind.__name__}.{name}") for name, value in _attributes(thing))
        else:
            due.extend((each, place) for each in gc.get_referents(thing))
    return counts


def _attributes(thing):
    slots = [name for kind in type(thing).__mro__ for name in vars(kind).get("__slots__", ()) if name != "__weakref__"]
    names = (*getattr(thing, "_fields", ()), *slots, *getattr(thing, "__dict__", ()))
    return [(name, getattr(thing, name, None)) for name in names]
