"""The storage objects that decide where a pod's volumes can be used."""

from typing import NamedTuple

from cache.model.selectors import ANY_NODE, Labels, NodeSelector, Selector

SELECTED_NODE_ANNOTATION = "volume.kubernetes.io/selected-node"
BOUND_BY_CONTROLLER_ANNOTATION = "pv.kubernetes.io/bound-by-controller"
READ_WRITE_ONCE_POD = "ReadWriteOncePod"


class VolumeClaim(NamedTuple):
    """A PersistentVolumeClaim."""

    key: str
    """`namespace/name`."""
    uid: str
    version: int
    size: int = 0
    storage_class: str = ""
    access_modes: frozenset[str] = frozenset()
    volume_mode: str = "Filesystem"
    attributes_class: str = ""
    selector: Selector = ()
    volume: str = ""
    """`spec.volumeName`, which a user may set before the binding is complete."""
    bound: bool = False
    selected_node: str = ""
    owner: str = ""
    """The uid of its controller."""
    unusable: str = ""
    """Why no pod may start with it, such as "is being deleted"."""


class EphemeralClaims(NamedTuple):
    """The claims that each pod of a template will make. Each key is only the volume's name."""

    claims: tuple[VolumeClaim, ...]


class Volume(NamedTuple):
    """A PersistentVolume."""

    name: str
    version: int
    labels: Labels
    size: int = 0
    storage_class: str = ""
    access_modes: frozenset[str] = frozenset()
    volume_mode: str = "Filesystem"
    attributes_class: str = ""
    nodes: NodeSelector = ANY_NODE
    """Its node affinity and its zone labels, multiplied out."""
    available: bool = False
    """In phase Available and not being deleted."""
    claim: str = ""
    """`namespace/name` in `spec.claimRef`."""
    claim_uid: str = ""
    driver: str = ""
    """The CSI driver that attaches it, also for an in-tree volume that has been migrated to one."""
    handle: str = ""


class StorageClass(NamedTuple):
    name: str
    provisioner: str = ""
    """The CSI driver's name. Empty when volumes of this class are not made on demand."""
    waits_for_pod: bool = False
    nodes: NodeSelector = ANY_NODE
    default_since: int = 0
    """When it was created, if it is marked as the default. Of several, the newest counts."""


class StorageDriver(NamedTuple):
    """A CSIDriver."""

    name: str
    tracks_capacity: bool = False


class StorageCapacity(NamedTuple):
    """A CSIStorageCapacity."""

    key: str
    storage_class: str
    nodes: Selector
    largest: int


class AttachLimits(NamedTuple):
    """A CSINode: how many volumes each driver can attach. A driver that is not listed has no limit."""

    node: str
    limits: tuple[tuple[str, int], ...]


class Attachment(NamedTuple):
    """A VolumeAttachment."""

    name: str
    node: str
    driver: str
    volume: str


StorageRecord = VolumeClaim | Volume | StorageClass | StorageDriver | StorageCapacity | AttachLimits | Attachment
"""The first field of each is its key: `namespace/name`, or the name of a cluster-scoped object."""
