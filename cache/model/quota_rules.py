"""How requests and devices count in quota, as Kueue's Configuration says under `resources`."""

from typing import NamedTuple


class Transformation(NamedTuple):
    input: str
    outputs: tuple[tuple[str, int], ...]
    """Billionths of each output for one whole unit of the input."""
    replaces: bool = False
    multiply_by: str = ""


class DeviceSource(NamedTuple):
    """A counter or a capacity of a driver's devices, which is charged in place of their number."""

    is_counter: bool
    name: str
    driver: str
    selector: str


class DeviceMapping(NamedTuple):
    device_class: str
    resource: str
    sources: tuple[DeviceSource, ...] = ()


class QuotaRules(NamedTuple):
    mappings: tuple[DeviceMapping, ...] = ()
    transformations: tuple[Transformation, ...] = ()
    excluded: tuple[str, ...] = ()
    """Prefixes of the resources that need no quota in a ClusterQueue."""
    ignores_undeclared: bool = False
    """Whether a resource that a ClusterQueue does not cover is free there."""
