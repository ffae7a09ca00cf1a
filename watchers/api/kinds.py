"""The built-in kinds that Rouse reads or writes."""

from watchers.api.protocol import Kind

PODS = Kind("v1", "pods")
NODES = Kind("v1", "nodes")
CONFIG_MAPS = Kind("v1", "configmaps")
NAMESPACES = Kind("v1", "namespaces")
VOLUME_CLAIMS = Kind("v1", "persistentvolumeclaims")
VOLUMES = Kind("v1", "persistentvolumes")
STORAGE_CLASSES = Kind("storage.k8s.io/v1", "storageclasses")
STORAGE_DRIVERS = Kind("storage.k8s.io/v1", "csidrivers")
STORAGE_CAPACITIES = Kind("storage.k8s.io/v1", "csistoragecapacities")
STORAGE_NODES = Kind("storage.k8s.io/v1", "csinodes")
ATTACHMENTS = Kind("storage.k8s.io/v1", "volumeattachments")
JOBS = Kind("batch/v1", "jobs")
PRIORITY_CLASSES = Kind("scheduling.k8s.io/v1", "priorityclasses")
BUDGETS = Kind("policy/v1", "poddisruptionbudgets")
LEASES = Kind("coordination.k8s.io/v1", "leases")
EVENTS = Kind("events.k8s.io/v1", "events")
DEFINITIONS = Kind("apiextensions.k8s.io/v1", "customresourcedefinitions")
