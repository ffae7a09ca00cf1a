"""What the readers of Rouse's own kinds share."""

from collections.abc import Sequence
from difflib import get_close_matches

from cache.model.queue import QueueId
from watchers.readers.fields import Fields

QUEUE_KINDS = ("ClusterQueue", "Cohort", "Queue", "NamespaceQueue", "ElasticQuota", "ElasticQuotaTree")


def check_known(holder: Fields, names: Sequence[str]) -> None:
    """Note a field that the kind does not have, since a misspelt one would have no effect."""
    for key in sorted(holder.raw.keys() - set(names)):
        meant = get_close_matches(key[:64], names, 1)
        holder.note(key, "is not a field; " + (f"did you mean {meant[0]}?" if meant else f"use {', '.join(names)}"))


def read_queue_id(holder: Fields, key: str) -> QueueId:
    kind, _, name = (text := holder.text(key)).partition("/")
    if text and not (name and kind in QUEUE_KINDS):
        holder.reject(key, "is not a queue as `rouse queues` names it, such as ClusterQueue/research or Queue/default")
    return text
