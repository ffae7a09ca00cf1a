"""What one caller may see: some namespaces in detail, and the others as totals."""

import re
from collections.abc import Container
from typing import NamedTuple

# `team/train`, also as the end of `NamespaceQueue/team/train`. A label's or a resource's prefix has dots.
# An ElasticQuota's id is made of its namespace alone.
_QUALIFIED = re.compile(r"(?:(?<=ElasticQuota/)|(?<![\w.-])(?=[a-z0-9-]+/\w))([a-z0-9-]+)(?:/[\w-]+(?:\.[\w-]+)*)?")
_WITHHELD = "(in another namespace)"


class Sight(NamedTuple):
    visible: frozenset[str] | None = None
    """None for all namespaces."""
    existing: Container[str] = ()
    """The cluster's namespaces, by which names in a text are told from other words with a slash."""

    @property
    def sees_all(self) -> bool:
        return self.visible is None

    def sees(self, namespace: str) -> bool:
        return self.visible is None or namespace in self.visible

    def sees_queue(self, queue: str) -> bool:
        """Return whether the caller may see the queue.

        Most queues are the cluster's, and anybody may see those."""
        return self.censored(queue) == queue

    def censored(self, text: str) -> str:
        """Return the text without the names of objects in namespaces that the caller may not see."""
        if self.visible is None:
            return text
        return _QUALIFIED.sub(lambda m: _WITHHELD if m[1] in self.existing and not self.sees(m[1]) else m[0], text)


EVERYTHING = Sight()


def mentioned(text: str) -> set[str]:
    """Return the words in the text that may be namespaces."""
    return set(_QUALIFIED.findall(text))
