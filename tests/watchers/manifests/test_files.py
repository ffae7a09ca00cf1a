import io
import json
import sys

import pytest

from watchers.manifests import ManifestError, documents_of, files, read_bytes, read_paths

POD = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: {}\n"


def pod(name):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}}


def read(text, file="f.yaml"):
    return read_bytes(text if isinstance(text, bytes) else text.encode(), file)


def refusal(text, file="f.yaml"):
    with pytest.raises(ManifestError) as caught:
        read(text, file)
    return str(caught.value)


TWO = f"# Zürich\n---\n{POD.format('a')}---\n---\n{POD.format('b')}...\n"
BARE_ITEMS = [{"metadata": {"name": name}} for name in "ab"]


@pytest.mark.parametrize(
    "content",
    [
        TWO,
        TWO.replace("\n", "\r\n").encode("utf-8-sig"),
        TWO.encode("utf-16"),
        TWO.encode("utf-16-be"),
        f"\ufeff{POD.format('a')}---\n\ufeff{POD.format('b')}",
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [pod("a"), pod("b")]}, indent="\t"),
        json.dumps({"apiVersion": "v1", "kind": "PodList", "items": BARE_ITEMS}).encode("utf-16"),
        json.dumps(pod("a")) + json.dumps(pod("b")),
        json.dumps(pod("a")) + "\n---\n" + json.dumps(pod("b")),
        json.dumps([pod("a"), pod("b")]),
        json.dumps({"kind": "list", "items": [pod("a"), pod("b")]}),
        "kind: List\nitems:\n- &p {apiVersion: v1, kind: Pod, metadata: {name: a}}\n- {metadata: {name: b}, <<: *p}",
    ],
)
def test_the_same_objects_in_any_form(content):
    assert [each.object for each in read(content)] == [pod("a"), pod("b")]


def test_bare_values_take_the_type_of_their_field():
    [document] = read("""
        apiVersion: v1
        kind: Pod
        shared: &shared {version: 1.10, spot: no, zone: 010, empty: }
        metadata: {name: 123, labels: *shared, creationTimestamp: null}
        spec:
          priority: 1_000
          hostNetwork: yes
          tolerations: [{key: gpu, value: true}]
          limits: {cpu: 0.1, memory: 1e9, huge: 99999999999999999999}
        status: {conditions: [{status: True}]}
    """)
    obj = document.object
    assert obj["metadata"] == {"name": "123", "labels": {"version": "1.10", "spot": "no", "zone": "010", "empty": ""}}
    assert obj["spec"] == {
        "priority": 1000,
        "hostNetwork": True,
        "tolerations": [{"key": "gpu", "value": "true"}],
        "limits": {"cpu": "0.1", "memory": "1e9", "huge": "99999999999999999999"},
    }
    assert obj["status"] == {"conditions": [{"status": "True"}]}
    assert type(obj["metadata"]["name"]) is str


def test_parsed_objects_are_settled_too():
    [document] = documents_of(
        [pod("a") | {"spec": {"nodeSelector": {"a": 1, "b": True}, "cpu": 0.5, "n": 2}}], "object"
    )
    assert document.object["spec"] == {"nodeSelector": {"a": "1", "b": "true"}, "cpu": "0.5", "n": 2}


def test_aliases_share_nothing_and_the_first_merge_wins():
    [document] = read(POD.format("a") + "a: &a {x: [1]}\nb: &b {x: [2], y: 3}\nc: {<<: [*a, *b]}")
    assert document.object["c"] == {"x": [1], "y": 3}
    assert document.object["c"]["x"] is not document.object["a"]["x"]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (POD.format("a") + POD.format("b"), "line 5: the key 'apiVersion' is given twice; is a line of --- missing"),
        (POD.format("a") + "\tlabels: {}\n", "indent with spaces"),
        ("```yaml\n" + POD.format("a") + "```\n", "remove the Markdown fence"),
        ("kind:\xa0Pod\napiVersion: v1\n", "no-break spaces"),
        (POD.format("{{ .Name }}"), "line 4: a key is not text"),
        (POD.format("*gone"), "line 4: the alias 'gone'"),
        (POD.format("&a [*a]"), "line 4: the alias 'a'"),
        (POD.format("!!python/name:os.system"), "line 4: the tag"),
        (POD.format("a") + "---\nreplicas: 3\n", "line 6: has no kind"),
        ("just words", "line 1: 'just words' is not a Kubernetes object"),
        (POD.format("caf\xe9").encode("latin-1"), "line 4: is not text in UTF-8"),
        (POD.format("a\x07"), "line 4: holds the control character"),
        ('{"kind": "Pod",\n "a": 1,\n "a": 2}', "line 3: the key 'a' is given twice"),
        ('{"kind": "\\ud800"}', "line 1: holds half"),
        ("a: " + "[" * 200_000, "line 1: is nested more than 100"),
        ("[" * 200_000, "line 1: is nested more than 100"),
        ("- " * 200_000, "line 1: is nested more than 100"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200)), "is nested more than 100"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)), "aliases expand to more"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_wrong_file_is_named_with_its_line_and_cause(content, said):
    message = refusal(content)
    assert message.startswith("f.yaml, line ")
    assert said in message


def test_broken_json_is_reported_as_json():
    assert refusal('{"kind": "Pod",\n "a": }}', "f.json").startswith("f.json, line 2: is not valid JSON")


def test_size_is_limited(monkeypatch):
    monkeypatch.setattr(files, "MOST_YAML_BYTES", 2**20)
    assert "larger than 1 MiB" in refusal("#" * (2**20 + 1))


@pytest.mark.parametrize(
    ("start", "piece", "count", "said"),
    [
        ("[", "0,", 16_000_000, "16,000,000 values"),
        ("[", "{},", 6_000_000, "6,000,000 mappings and lists"),
        ("a: [", "{},", 2_000_000, "4,000,000 values"),
        ("[a, ", "b,", 4_000_000, "4,000,000 values"),
        ("", "-\r", 4_000_001, "4,000,000 values"),
        ("", "- - - -\n", 1_000_001, "4,000,000 values"),
    ],
)
def test_values_are_counted_before_they_are_built(start, piece, count, said):
    assert refusal(start + piece * count) == f"f.yaml: has more than {said}, which is the limit; split it"


def test_objects_are_limited(monkeypatch):
    monkeypatch.setattr(files, "MOST_OBJECTS", 2)
    assert len(read('{"apiVersion": "v1", "kind": "PodList", "items": [{}, {}]}')) == 2
    assert "more than 2 objects" in refusal("{apiVersion: v1, kind: PodList, items: [{}, {}, {}]}")


def test_a_field_is_found_in_a_list_in_either_syntax():
    listed = {"kind": "List", "items": [pod("a"), pod("b") | {"spec": {"containers": [{}, {"name": "wrong"}]}}]}
    as_yaml = (
        POD.format("z") + "---\nkind: List\nitems:\n- kind: Pod\n  apiVersion: v1\n  spec:\n    containers:\n"
        "    - {}\n    - image: x\n      name: wrong\n"
    )
    for text in ("{}\n" + json.dumps(listed, indent=1), as_yaml):
        error = read(text)[-1].error("is wrong", "spec", "containers", 1, "name", "absent")
        assert "wrong" in text.splitlines()[error.line - 1]


def test_folders_and_standard_input(tmp_path, monkeypatch):
    for name in ("b.yml", "a.YAML", "sub/c.json", ".git/d.yaml", "README.md"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(pod(name)))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"\n\n" + POD.format("in").encode())))
    documents = read_paths([tmp_path, "-", tmp_path / "b.yml"])
    assert [each.object["metadata"]["name"] for each in documents] == ["a.YAML", "b.yml", "sub/c.json", "in"]
    assert (documents[-1].file, documents[-1].line) == ("standard input", 3)
    with pytest.raises(ManifestError, match=r"absent\.yaml: No such file"):
        read_paths([tmp_path / "absent.yaml"])
