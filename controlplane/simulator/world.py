"""A replica together with a cluster in memory, into which a scenario is loaded. What-if uses it on a live replica."""

from collections.abc import Container, Iterable

from controlplane.replica import Replica
from controlplane.simulator.apiserver.store import Store
from controlplane.simulator.cluster.api import MemoryApi, connect
from controlplane.simulator.cluster.claims import PodClaims, Volumes
from controlplane.simulator.cluster.kubelets import MemoryKubelets
from controlplane.simulator.cluster.operators import Operators
from controlplane.simulator.cluster.server import MemoryServer
from controlplane.simulator.roster import SimulatedJobs
from controlplane.simulator.scenario import Item
from watchers.informers.informer import Informer
from watchers.manifests.defaulting import NotStoredError
from watchers.readers.fields import UnreadableError


class World:
    def __init__(
        self,
        replica: Replica,
        api: MemoryApi,
        informers: Iterable[Informer],
        scheduler_names: Container[str],
        *,
        webhook: bool,
        most_pods: int,
    ) -> None:
        self.state, self.store = replica.state, Store()
        connect(self.store, informers)
        self.server = api.server = MemoryServer(self.store, replica, api, webhook=webhook)
        self.kubelets = MemoryKubelets(self.server, scheduler_names)
        self.operators = Operators(self.server, self.kubelets, most_pods=most_pods)
        self.roster = SimulatedJobs(replica, self.store, self.operators)
        self.unreadable: list[str] = []
        """Of objects that a real cluster holds, and that the live Rouse passes over as well."""
        PodClaims(self.server)
        Volumes(self.server)

    def load(self, items: Iterable[Item]) -> None:
        """Controllers act after each new object, so that pods come in the order of the files, but only after all
        that were stored, so that a job finds the pods that it has. Raises ManifestError."""
        for item in items:
            if not item.stored:
                self.server.drain()
            try:
                self.server.create(item.known.api, item.obj, stored=item.stored)
            except NotStoredError as error:
                self.roster.refuse(item.obj, str(error))
            except UnreadableError as error:
                if not item.stored:
                    raise item.document.unreadable(str(error)) from None
                self.unreadable.append(str(error))
        self.server.drain()
