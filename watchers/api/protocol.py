"""What the rest of Rouse needs from an API server. Tests and the simulation supply their own."""

from collections.abc import AsyncGenerator, Mapping
from typing import Any, NamedTuple, Protocol

Object = dict[str, Any]

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"


class Kind(NamedTuple):
    api_version: str
    plural: str

    @property
    def group(self) -> str:
        """Empty for the core group."""
        return self.api_version.rpartition("/")[0]

    @property
    def root(self) -> str:
        """The path at which its API version lists the resources that it serves."""
        return "/api/v1" if self.api_version == "v1" else f"/apis/{self.api_version}"

    def path(self, namespace: str = "", name: str = "") -> str:
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"{self.root}{scope}/{self.plural}" + (f"/{name}" if name else "")

    def __str__(self) -> str:
        return f"{self.api_version}/{self.plural}"


class ApiError(Exception):
    """A request that failed. With status 0 no answer came, so a write may still have been carried out."""

    def __init__(self, status: int, message: str, retry_after: float | None = None) -> None:
        super().__init__(f"{status}: {message}" if status else message)
        self.status = status
        self.message = message
        self.retry_after = retry_after

    @property
    def transient(self) -> bool:
        """Whether the error is one of the server or the network, and says nothing about the request."""
        return self.status in (0, 401, 408, 429) or self.status >= 500

    @property
    def stale(self) -> bool:
        """Whether the object has changed or gone since it was read, which its watch will show."""
        return self.status in (404, 409)


class Api(Protocol):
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
        """Send one request. Raise nothing but ApiError. With `metadata_only`, a list's items may hold nothing else."""

    def stream(
        self, path: str, query: Mapping[str, str], *, idle_timeout: float, metadata_only: bool = False
    ) -> AsyncGenerator[list[Object], None]:
        """Return the events of one watch request, as many at a time as have arrived. Raises nothing but ApiError.

        The first batch is empty: it tells that the server has accepted the watch."""
