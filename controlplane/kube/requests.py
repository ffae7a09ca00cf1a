"""Requests that many controllers make in the same way."""

from collections.abc import Awaitable

from watchers.api.protocol import MERGE_PATCH, Api, ApiError, Object


async def unless_missing(request: Awaitable[Object]) -> Object:
    """Return the reply, or an empty object if the request fails with 404."""
    try:
        return await request
    except ApiError as error:
        if error.status != 404:
            raise
        return {}


async def patch_at(api: Api, path: str, version: str, patch: Object) -> Object:
    """Apply a merge patch that fails with 409 unless the object still has this resourceVersion."""
    metadata = patch.get("metadata", {}) | {"resourceVersion": version}
    return await api.call("PATCH", path, patch | {"metadata": metadata}, content_type=MERGE_PATCH)
