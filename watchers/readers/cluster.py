"""Namespaces, priority classes and disruption budgets."""

from sys import intern

from cache.model.cluster import Budget, Namespace, PriorityClass
from watchers.readers.fields import Fields, Raw
from watchers.readers.selectors import read_label_selector


def read_namespace(obj: Raw) -> Namespace:
    metadata = Fields(obj).child("metadata")
    name = intern(metadata.required_text("name"))
    return metadata.checked("Namespace", name, Namespace(name, metadata.child("labels").labels()))


def read_priority_class(obj: Raw) -> PriorityClass:
    root = Fields(obj)
    name = root.child("metadata").required_text("name")
    preempts = root.text("preemptionPolicy") != "Never"
    return root.checked(
        "PriorityClass", name, PriorityClass(name, root.integer("value"), root.flag("globalDefault"), preempts)
    )


def read_budget(obj: Raw) -> Budget:
    """Read a PodDisruptionBudget.

    One whose status lags behind its spec allows nothing, as with the Eviction API."""
    root = Fields(obj)
    metadata, status = root.child("metadata"), root.child("status")
    current = status.integer("observedGeneration") >= metadata.integer("generation")
    selector = read_label_selector(root.child("spec"), "selector")
    allowed = status.integer("disruptionsAllowed") if current else 0
    budget = Budget(metadata.text("namespace"), metadata.required_text("name"), selector, allowed)
    return root.checked("PodDisruptionBudget", budget.name, budget)
