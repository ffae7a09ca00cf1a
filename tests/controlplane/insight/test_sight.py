import pytest

from controlplane.insight.sight import EVERYTHING, Sight, mentioned

SIGHT = Sight(frozenset({"mine"}), {"mine", "theirs", "gpu"})


@pytest.mark.parametrize(
    ("text", "seen"),
    [
        ("Wait for Job theirs/a.b-c and Job mine/x.", "Wait for Job (in another namespace) and Job mine/x."),
        ("gang theirs/g, with which", "gang (in another namespace), with which"),
        ("NamespaceQueue/theirs/q is full", "NamespaceQueue/(in another namespace) is full"),
        ("the limits of ElasticQuota/theirs.", "the limits of ElasticQuota/(in another namespace)."),
    ],
)
def test_names_in_other_namespaces_are_taken_out(text, seen):
    assert (SIGHT.censored(text), EVERYTHING.censored(text)) == (seen, text)
    assert "theirs" in mentioned(text)


@pytest.mark.parametrize(
    "text", ["nvidia.com/gpu", "example.theirs/x", "ClusterQueue/theirs", "port 80/TCP", "ElasticQuota/mine", "a/b"]
)
def test_other_words_with_a_slash_stay(text):
    assert SIGHT.censored(text) == text
