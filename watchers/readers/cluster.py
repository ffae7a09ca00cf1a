"""Namespaces and priority classes."""

from sys import intern

from cache.model.cluster import Namespace, PriorityClass
from watchers.readers.fields import Fields, Raw


def read_namespace(obj: Raw) -> Namespace:
    metadata = Fields(obj).child("metadata")
    name = intern(metadata.required_text("name"))
    return metadata.checked("Namespace", name, Namespace(name, metadata.child("labels").labels()))


def read_priority_class(obj: Raw) -> PriorityClass:
    root = Fields(obj)
    name = root.child("metadata").required_text("name")
    return root.checked("PriorityClass", name, PriorityClass(name, root.integer("value")))
