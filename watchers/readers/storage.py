"""Claims, volumes, classes and the CSI objects."""

from typing import NamedTuple

from cache.model.selectors import ANY_NODE, NOTHING, Labels, NodeSelector, Operator, Requirement, Selector
from cache.model.storage import (
    SELECTED_NODE_ANNOTATION,
    AttachLimits,
    Attachment,
    EphemeralClaims,
    StorageCapacity,
    StorageClass,
    StorageDriver,
    Volume,
    VolumeClaim,
)
from watchers.readers.fields import Fields, Raw
from watchers.readers.metadata import read_controller, read_key, read_version
from watchers.readers.quantity import clamp
from watchers.readers.selectors import all_of, any_of, both, read_label_selector, read_node_selector

_BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_CLASS_ANNOTATION = "volume.beta.kubernetes.io/storage-class"
_WAITS_FOR_POD = {"Immediate": False, "WaitForFirstConsumer": True}

_SUCCESSORS = {
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
}
_ZONE_LABELS = (*_SUCCESSORS, *_SUCCESSORS.values())
_NO_ZONE = all_of(Requirement(key, Operator.DOES_NOT_EXIST) for key in _ZONE_LABELS)


class _Migrated(NamedTuple):
    """An in-tree volume type that a CSI driver now serves."""

    source: str
    handle_field: str
    provisioner: str
    driver: str


_MIGRATED = (
    _Migrated("awsElasticBlockStore", "volumeID", "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    _Migrated("azureDisk", "diskURI", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    _Migrated("azureFile", "shareName", "kubernetes.io/azure-file", "file.csi.azure.com"),
    _Migrated("cinder", "volumeID", "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    _Migrated("gcePersistentDisk", "pdName", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    _Migrated("portworxVolume", "volumeID", "kubernetes.io/portworx-volume", "pxd.portworx.com"),
    _Migrated("vsphereVolume", "volumePath", "kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com"),
)
_PROVISIONERS = {row.provisioner: row.driver for row in _MIGRATED} | {"kubernetes.io/no-provisioner": ""}


def read_volume_claim(obj: Raw) -> VolumeClaim:
    root = Fields(obj)
    metadata, spec = root.child("metadata"), root.child("spec")
    annotations = metadata.child("annotations")
    lost = root.child("status").text("phase") == "Lost"
    claim = VolumeClaim(
        key=read_key(metadata),
        uid=metadata.text("uid"),
        version=read_version(metadata),
        size=_bytes(spec.child("resources").child("requests"), "storage"),
        storage_class=_storage_class(annotations, spec),
        access_modes=frozenset(spec.texts("accessModes")),
        volume_mode=spec.text("volumeMode", "Filesystem"),
        attributes_class=spec.text("volumeAttributesClassName"),
        selector=read_label_selector(spec, "selector") if spec.has("selector") else (),
        volume=spec.text("volumeName"),
        bound=bool(spec.text("volumeName")) and annotations.has(_BIND_COMPLETED),
        selected_node=annotations.text(SELECTED_NODE_ANNOTATION),
        owner=read_controller(metadata),
        unusable="is being deleted" if metadata.has("deletionTimestamp") else "has lost its volume" if lost else "",
    )
    # A tenant wrote the claim, so its fault is shown on the pods that mount it.
    return claim._replace(unusable=f"cannot be read: {root.problem}") if root.problem else claim


def read_ephemeral_claims(spec: Fields) -> tuple[EphemeralClaims, ...]:
    """Return the claims that a template's ephemeral volumes call for, as one of its shape's asks, or nothing."""
    claims = []
    for volume in (each for each in spec.children("volumes") if each.has("ephemeral")):
        wanted = volume.child("ephemeral").child("volumeClaimTemplate").child("spec")
        claim = read_volume_claim({"metadata": {"name": "claim", "resourceVersion": "1"}, "spec": wanted.raw})
        claims.append(claim._replace(key=volume.text("name")))
    return (EphemeralClaims(tuple(claims)),) if claims else ()


def read_volume(obj: Raw) -> Volume:
    root = Fields(obj)
    metadata, spec = root.child("metadata"), root.child("spec")
    labels, affinity, claim = metadata.child("labels").labels(), spec.child("nodeAffinity"), spec.child("claimRef")
    nodes = read_node_selector(affinity.child("required")) if affinity.has("required") else ANY_NODE
    driver, handle = _attached_by(spec)
    volume = Volume(
        name=metadata.required_text("name"),
        version=read_version(metadata),
        labels=labels,
        size=_bytes(spec.child("capacity"), "storage"),
        storage_class=_storage_class(metadata.child("annotations"), spec),
        access_modes=frozenset(spec.texts("accessModes")),
        volume_mode=spec.text("volumeMode", "Filesystem"),
        attributes_class=spec.text("volumeAttributesClassName"),
        nodes=both(nodes, _zones(labels)),
        available=root.child("status").text("phase") == "Available" and not metadata.has("deletionTimestamp"),
        claim=f"{claim.text('namespace')}/{claim.text('name')}" if spec.has("claimRef") else "",
        claim_uid=claim.text("uid"),
        driver=driver,
        handle=handle,
    )
    return root.checked("PersistentVolume", volume.name, volume)


def read_storage_class(obj: Raw) -> StorageClass:
    root = Fields(obj)
    provisioner, topologies = root.text("provisioner"), root.children("allowedTopologies")
    metadata = root.child("metadata")
    is_default = metadata.child("annotations").text("storageclass.kubernetes.io/is-default-class") == "true"
    record = StorageClass(
        name=metadata.required_text("name"),
        provisioner=_PROVISIONERS.get(provisioner, provisioner),
        waits_for_pod=bool(root.choice("volumeBindingMode", _WAITS_FOR_POD, "Immediate")),
        nodes=any_of(map(_topology, topologies)) if topologies else ANY_NODE,
        default_since=max(metadata.seconds("creationTimestamp"), 1) if is_default else 0,
    )
    return root.checked("StorageClass", record.name, record)


def read_storage_driver(obj: Raw) -> StorageDriver:
    root = Fields(obj)
    name = root.child("metadata").required_text("name")
    return root.checked("CSIDriver", name, StorageDriver(name, root.child("spec").flag("storageCapacity")))


def read_storage_capacity(obj: Raw) -> StorageCapacity:
    root = Fields(obj)
    record = StorageCapacity(
        key=read_key(root.child("metadata")),
        storage_class=root.text("storageClassName"),
        nodes=read_label_selector(root, "nodeTopology"),
        largest=_bytes(root, "maximumVolumeSize" if root.has("maximumVolumeSize") else "capacity"),
    )
    return root.checked("CSIStorageCapacity", record.key, record)


def read_attach_limits(obj: Raw) -> AttachLimits:
    root = Fields(obj)
    node = root.child("metadata").required_text("name")
    drivers = {driver.text("name"): driver.child("allocatable") for driver in root.child("spec").children("drivers")}
    limits = sorted((name, room.integer("count", least=0)) for name, room in drivers.items() if room.has("count"))
    return root.checked("CSINode", node, AttachLimits(node, tuple(limits)))


def read_attachment(obj: Raw) -> Attachment:
    root = Fields(obj)
    spec = root.child("spec")
    record = Attachment(
        name=root.child("metadata").required_text("name"),
        node=spec.text("nodeName"),
        driver=spec.text("attacher"),
        volume=spec.child("source").text("persistentVolumeName"),
    )
    return root.checked("VolumeAttachment", record.name, record)


def _bytes(holder: Fields, key: str) -> int:
    return clamp(holder.nanos(key), "storage")


def _storage_class(annotations: Fields, spec: Fields) -> str:
    return annotations.text(_CLASS_ANNOTATION) if annotations.has(_CLASS_ANNOTATION) else spec.text("storageClassName")


def _attached_by(spec: Fields) -> tuple[str, str]:
    for row in _MIGRATED:
        if spec.has(row.source):
            return row.driver, spec.child(row.source).text(row.handle_field)
    csi = spec.child("csi")
    return csi.text("driver"), csi.text("volumeHandle")


def _topology(term: Fields) -> Selector:
    expressions = term.children("matchLabelExpressions")
    return all_of(Requirement(e.required_text("key"), Operator.IN, e.texts("values")) for e in expressions) or NOTHING


def _zones(labels: Labels) -> NodeSelector:
    """Return the nodes that a volume's zone and region labels admit."""
    nodes = ANY_NODE
    for key in _ZONE_LABELS:
        values = tuple(sorted(set(labels.get(key, "").split("__"))))
        if "" in values:  # Absent, or malformed: kube-scheduler passes over both.
            continue
        ways: list[Selector] = [(Requirement(key, Operator.IN, values),)]
        if key in _SUCCESSORS:
            ways.append((Requirement(key, Operator.DOES_NOT_EXIST), Requirement(_SUCCESSORS[key], Operator.IN, values)))
        nodes = both(nodes, tuple(ways))
    return nodes if nodes == ANY_NODE else (*nodes, _NO_ZONE)
