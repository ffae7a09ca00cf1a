"""GPUs card by card."""

from watchers.readers.asks.parts import Asked, PodParts, Source
from watchers.readers.refusals import refuse

SOURCES: tuple[Source, ...] = ()


def read(pod: PodParts) -> Asked | None:
    if pod.ours:
        requests = pod.spec.derived(dict(pod.requests), "resources", "requests")
        refuse(requests, "aliyun.com/gpu-mem", "GPU sharing")
        refuse(requests, "aliyun.com/gpu-core.percentage", "GPU sharing")
        refuse(requests, "aliyun.com/gpu", "GPU topology placement")
        refuse(pod.labels, "gpu-topology", "GPU topology placement")
        refuse(pod.labels, "gpu-topology-replica", "GPU topology placement")
    return None
