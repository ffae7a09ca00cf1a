"""A guard for dry runs."""

from collections.abc import AsyncGenerator, Mapping

from watchers.api.protocol import JSON, Api, ApiError, Object


class ReadOnly:
    """An Api that lets nothing but GET through."""

    def __init__(self, api: Api) -> None:
        self._api = api

    async def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, str] | None = None,
        content_type: str = JSON,
        timeout: float = 30,
        metadata_only: bool = False,
    ) -> Object:
        if method != "GET":
            raise ApiError(405, f"{method} {path} was not sent: this connection is read-only")
        return await self._api.call(method, path, query=query, timeout=timeout, metadata_only=metadata_only)

    def stream(
        self, path: str, query: Mapping[str, str], *, idle_timeout: float, metadata_only: bool = False
    ) -> AsyncGenerator[list[Object], None]:
        return self._api.stream(path, query, idle_timeout=idle_timeout, metadata_only=metadata_only)
