"""Lists a kind once, for the commands that keep no watch."""

from collections.abc import AsyncIterator, Mapping

from watchers.api.protocol import Api, Kind, Object
from watchers.informers.informer import PAGE_SIZE, PAGE_TIMEOUT


async def objects_of(
    api: Api, kind: Kind, namespace: str = "", query: Mapping[str, str] | None = None
) -> AsyncIterator[Object]:
    """Yield every object of a kind, with the `apiVersion` and `kind` that a list leaves out. Raises ApiError."""
    query = {**(query or {}), "limit": str(PAGE_SIZE)}
    while True:
        page = await api.call("GET", kind.path(namespace), query=query, timeout=PAGE_TIMEOUT)
        for item in page.get("items") or ():
            yield {"apiVersion": kind.api_version, "kind": page["kind"].removesuffix("List")} | item
        if not (token := page.get("metadata", {}).get("continue")):
            return
        query = query | {"continue": token}
