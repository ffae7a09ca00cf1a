"""The words in which the table of definitions is written."""

from dataclasses import dataclass, field
from typing import NamedTuple

from watchers.api.protocol import Kind, Object

TEXT: Object = {"type": "string"}
FLAG: Object = {"type": "boolean"}
INTEGER: Object = {"type": "integer", "format": "int32"}
UNCHECKED: Object = {"x-kubernetes-preserve-unknown-fields": True}
"""For an amount in a queue: Rouse reports a bad one, and meanwhile goes on accounting for the queue's work."""
QUANTITY: Object = {
    "x-kubernetes-int-or-string": True,
    "minimum": 0,
    "pattern": r"^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$",
}


def count(minimum: int = 0) -> Object:
    return {"type": "integer", "format": "int32", "minimum": minimum}


def map_of(values: Object) -> Object:
    return {"type": "object", "additionalProperties": values}


def list_of(items: Object) -> Object:
    return {"type": "array", "items": items}


def keyed_list(key: str, **fields: Object) -> Object:
    """Return the schema of a list that server-side apply merges by `key`, so that each controller keeps its items."""
    items = record(**{key: TEXT}, **fields) | {"required": [key]}
    return list_of(items) | {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]}


def record(**fields: Object) -> Object:
    """Return the schema of an object with these fields checked, and any others kept as they are written."""
    return {"type": "object", "x-kubernetes-preserve-unknown-fields": True, "properties": fields}


CONDITIONS = keyed_list("type", status=TEXT, reason=TEXT, message=TEXT)


class Column(NamedTuple):
    """A column of `kubectl get`."""

    name: str
    path: str
    type: str = "string"
    wide: bool = False
    """Shown only with `-o wide`."""

    def manifest(self) -> Object:
        return {"name": self.name, "type": self.type, "jsonPath": self.path} | ({"priority": 1} if self.wide else {})


def condition_column(name: str) -> Column:
    return Column(name, f".status.conditions[?(@.type=='{name}')].status")


_AGE = Column("Age", ".metadata.creationTimestamp", "date")


@dataclass(frozen=True, slots=True, kw_only=True)
class Definition:
    group: str
    versions: tuple[str, ...]
    """All share one schema. The first is stored."""
    kind: str
    plural: str
    short_names: tuple[str, ...] = ()
    description: str
    spec: Object | None = None
    status: Object | None = None
    top_level: Object = field(default_factory=dict)
    """Fields that stand beside `metadata`."""
    columns: tuple[Column, ...] = ()
    selectable: tuple[str, ...] = ()
    """The fields that a field selector may name."""
    namespaced: bool = True
    status_subresource: bool = True

    @property
    def name(self) -> str:
        return f"{self.plural}.{self.group}"

    def served_as(self, version: str) -> Kind:
        return Kind(f"{self.group}/{version}", self.plural)

    def manifest(self) -> Object:
        metadata: Object = {"name": self.name, "labels": {"app.kubernetes.io/managed-by": "rouse"}}
        if self.group.endswith((".k8s.io", ".kubernetes.io")):
            # The API server refuses a definition in Kubernetes' own groups without this annotation.
            metadata["annotations"] = {"api-approved.kubernetes.io": "unapproved, a compatible schema from Rouse"}
        return {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": metadata,
            "spec": {
                "group": self.group,
                "scope": "Namespaced" if self.namespaced else "Cluster",
                "names": {"kind": self.kind, "plural": self.plural, "shortNames": list(self.short_names)},
                "versions": [self._version(version) for version in self.versions],
            },
        }

    def _version(self, version: str) -> Object:
        parts = {name: part for name, part in (("spec", self.spec), ("status", self.status)) if part}
        schema = {"description": self.description} | record(**parts, **self.top_level)
        return {
            "name": version,
            "served": True,
            "storage": version == self.versions[0],
            **({"subresources": {"status": {}}} if self.status and self.status_subresource else {}),
            "additionalPrinterColumns": [column.manifest() for column in (*self.columns, _AGE)],
            **({"selectableFields": [{"jsonPath": path} for path in self.selectable]} if self.selectable else {}),
            "schema": {"openAPIV3Schema": schema},
        }
