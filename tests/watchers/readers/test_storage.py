import pytest

from cache.model import storage as model
from cache.model.selectors import NOTHING, Operator, Requirement, matches
from tests.watchers.readers.objects import expression, raw
from watchers.readers import storage

ZONE, REGION = "topology.kubernetes.io/zone", "topology.kubernetes.io/region"
OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"
IN_A = (Requirement("zone", Operator.IN, ("a",)),)
DELETED = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
KIND = {"storageClassName": "s", "accessModes": ["A"], "volumeMode": "Block", "volumeAttributesClassName": "f"}
READ_KIND = {"storage_class": "s", "access_modes": {"A"}, "volume_mode": "Block", "attributes_class": "f"}


@pytest.mark.parametrize(
    ("obj", "fields"),
    [
        (raw(spec=KIND | {"resources": {"requests": {"storage": "1Ki"}}}), READ_KIND | {"size": 1024}),
        (raw(notes={"volume.beta.kubernetes.io/storage-class": "old"}), {"storage_class": "old"}),
        (raw(spec={"selector": {"matchLabels": {"zone": "a"}}}), {"selector": IN_A}),
        (raw(spec={"volumeName": "v"}), {"volume": "v"}),
        (
            raw(notes={"pv.kubernetes.io/bind-completed": "yes"}, spec={"volumeName": "v"}),
            {"volume": "v", "bound": True},
        ),
        (raw(notes={model.SELECTED_NODE_ANNOTATION: "n"}), {"selected_node": "n"}),
        (raw(meta={"ownerReferences": [{"uid": "p", "controller": True}]}), {"owner": "p"}),
        (raw(meta=DELETED), {"unusable": "is being deleted"}),
        (raw(status={"phase": "Lost"}), {"unusable": "has lost its volume"}),
        (raw(spec={"volumeName": 1}), {"unusable": "cannot be read: spec.volumeName: 1 is not a string"}),
    ],
)
def test_a_claim(obj, fields):
    assert storage.read_volume_claim(obj) == model.VolumeClaim("ns/x", "uid-x", 7, **fields)


@pytest.mark.parametrize(
    ("obj", "fields"),
    [
        (raw(spec=KIND | {"capacity": {"storage": "1k"}}), READ_KIND | {"size": 1000}),
        (raw(status={"phase": "Available"}), {"available": True}),
        (raw(status={"phase": "Available"}, meta=DELETED), {}),
        (raw(spec={"claimRef": {"namespace": "a", "name": "c", "uid": "u"}}), {"claim": "a/c", "claim_uid": "u"}),
        (raw(spec={"csi": {"driver": "d", "volumeHandle": "h"}}), {"driver": "d", "handle": "h"}),
        (raw(spec={"awsElasticBlockStore": {"volumeID": "h"}}), {"driver": "ebs.csi.aws.com", "handle": "h"}),
    ],
)
def test_a_volume(obj, fields):
    assert storage.read_volume(obj) == model.Volume("x", 7, {}, **fields)


@pytest.mark.parametrize(
    ("labels", "node", "admitted"),
    [
        ({ZONE: "a__b"}, {ZONE: "b"}, True),
        ({ZONE: "a__b"}, {ZONE: "c"}, False),
        ({ZONE: "a"}, {}, True),
        ({ZONE: "a"}, {"disk": "no"}, False),
        ({ZONE: "a"}, {ZONE: "a", "disk": "no"}, False),
        ({ZONE: "a"}, {REGION: "r"}, False),
        ({ZONE: "a"}, {OLD_ZONE: "a"}, False),
        ({OLD_ZONE: "a"}, {ZONE: "a"}, True),
        ({OLD_ZONE: "a"}, {OLD_ZONE: "b", ZONE: "a"}, False),
        ({ZONE: "a", REGION: "r"}, {ZONE: "a", REGION: "s"}, False),
        ({ZONE: "a____b"}, {ZONE: "c"}, True),
    ],
)
def test_zone_labels_and_node_affinity_both_hold(labels, node, admitted):
    required = {"nodeSelectorTerms": [{"matchExpressions": [expression("disk", "NotIn", "no")]}]}
    volume = storage.read_volume(raw(labels=labels, spec={"nodeAffinity": {"required": required}}))
    assert any(matches(way, node) for way in volume.nodes) is admitted


@pytest.mark.parametrize(
    ("read", "obj", "record"),
    [
        (storage.read_storage_class, raw(provisioner="kubernetes.io/no-provisioner"), model.StorageClass("x")),
        (
            storage.read_storage_class,
            raw(
                provisioner="kubernetes.io/gce-pd",
                volumeBindingMode="WaitForFirstConsumer",
                allowedTopologies=[{"matchLabelExpressions": [{"key": "zone", "values": ["a"]}]}, {}],
            ),
            model.StorageClass("x", "pd.csi.storage.gke.io", True, (IN_A,)),
        ),
        (storage.read_storage_driver, raw(spec={"storageCapacity": True}), model.StorageDriver("x", True)),
        (
            storage.read_storage_capacity,
            raw(storageClassName="s", nodeTopology={}, capacity="9", maximumVolumeSize="4"),
            model.StorageCapacity("ns/x", "s", (), 4),
        ),
        (storage.read_storage_capacity, raw(capacity="9"), model.StorageCapacity("ns/x", "", NOTHING, 9)),
        (storage.read_attach_limits, raw(spec={"drivers": None}), model.AttachLimits("x", ())),
        (
            storage.read_attach_limits,
            raw(spec={"drivers": [{"name": "free"}, {"name": "full", "allocatable": {"count": 0}}]}),
            model.AttachLimits("x", (("full", 0),)),
        ),
        (
            storage.read_attachment,
            raw(spec={"nodeName": "n", "attacher": "d", "source": {"persistentVolumeName": "v"}}),
            model.Attachment("x", "n", "d", "v"),
        ),
    ],
)
def test_classes_and_csi_objects(read, obj, record):
    assert read(obj) == record
