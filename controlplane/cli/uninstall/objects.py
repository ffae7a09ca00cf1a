"""Reading and editing objects once, without a watch."""

from collections.abc import AsyncIterator, Mapping, Sequence

from controlplane.kube.lists import objects_of
from controlplane.kube.requests import unless_missing
from watchers.api.protocol import Api, ApiError, Kind, Object

_JSON_PATCH = "application/json-patch+json"


async def listed(
    api: Api, kind: Kind, namespace: str = "", query: Mapping[str, str] | None = None
) -> AsyncIterator[Object]:
    """Yield the objects of a kind. A kind that the cluster does not serve is empty."""
    try:
        async for obj in objects_of(api, kind, namespace, query):
            yield obj
    except ApiError as error:
        if error.status != 404:
            raise


def title(obj: Object) -> str:
    metadata = obj["metadata"]
    return f"{obj['kind']} " + f"{metadata.get('namespace', '')}/{metadata['name']}".removeprefix("/")


async def remove(api: Api, kind: Kind, obj: Object, section: str, field: str, unwanted: Sequence[object]) -> bool:
    """Take these items off a list, and return whether it had any. The write fails if the list has changed meanwhile."""
    present = obj[section].get(field) or []
    kept = [item for item in present if item not in unwanted]
    if kept == present:
        return False
    metadata, pointer = obj["metadata"], f"/{section}/{field}"
    patch = [
        {"op": "test", "path": "/metadata/uid", "value": metadata["uid"]},
        {"op": "test", "path": pointer, "value": present},
        {"op": "replace", "path": pointer, "value": kept},
    ]
    path = kind.path(metadata.get("namespace", ""), metadata["name"])
    await unless_missing(api.call("PATCH", path, patch, content_type=_JSON_PATCH))
    return True
