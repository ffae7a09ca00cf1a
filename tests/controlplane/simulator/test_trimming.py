from functools import reduce

import orjson

from controlplane.simulator.trimming import trimmed
from watchers.manifests import read_bytes


def test_an_object_that_is_nested_too_deeply_for_a_file_is_cut_and_can_be_read_back():
    junk = reduce(lambda inner, _: {"a": [inner]}, range(450), 1)
    group = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "spec": {"minMember": 2, "junk": junk}}
    [document] = read_bytes(orjson.dumps(trimmed(group)), "snapshot.json")
    assert document.object["spec"]["minMember"] == 2
