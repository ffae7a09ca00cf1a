"""Kueue's kinds. Nothing converts between the two versions, so a manifest is stored with its own field names."""

from functools import partial

from controlplane.kube.crds.schema import (
    CONDITIONS,
    FLAG,
    INTEGER,
    TEXT,
    UNCHECKED,
    Column,
    Definition,
    condition_column,
    count,
    keyed_list,
    list_of,
    map_of,
    record,
)

_kind = partial(Definition, group="kueue.x-k8s.io", versions=("v1beta2", "v1beta1"), namespaced=False)

_QUOTA = record(name=TEXT, nominalQuota=UNCHECKED, borrowingLimit=UNCHECKED, lendingLimit=UNCHECKED)
_GROUPS = list_of(record(coveredResources=list_of(TEXT), flavors=list_of(record(name=TEXT, resources=list_of(_QUOTA)))))
_BORROWING = record(policy=TEXT, maxPriorityThreshold=INTEGER)
_FAIR_SHARING = record(weight=UNCHECKED)
_QUEUE_STATUS = record(
    conditions=CONDITIONS, pendingWorkloads=count(), reservingWorkloads=count(), admittedWorkloads=count()
)
_KUBECONFIG = record(location=TEXT, locationType=TEXT)
_PENDING = Column("Pending Workloads", ".status.pendingWorkloads", "integer")
_ADMITTED = Column("Admitted Workloads", ".status.admittedWorkloads", "integer")

DEFINITIONS = (
    _kind(
        kind="ResourceFlavor",
        plural="resourceflavors",
        short_names=("flavor", "flavors", "rf"),
        description="A sort of node, for which queues have quota of their own.",
        spec=record(
            nodeLabels=map_of(TEXT), nodeTaints=list_of(record()), tolerations=list_of(record()), topologyName=TEXT
        ),
    ),
    _kind(
        kind="ClusterQueue",
        plural="clusterqueues",
        short_names=("cq",),
        description="Quota by flavor, and the rules for ordering, borrowing and preempting under it.",
        spec=record(
            resourceGroups=_GROUPS,
            cohortName=TEXT,
            cohort=TEXT,
            queueingStrategy=TEXT | {"default": "BestEffortFIFO"},
            namespaceSelector=record(matchLabels=map_of(TEXT), matchExpressions=list_of(record())),
            flavorFungibility=record(whenCanBorrow=TEXT, whenCanPreempt=TEXT, preference=TEXT),
            preemption=record(withinClusterQueue=TEXT, reclaimWithinCohort=TEXT, borrowWithinCohort=_BORROWING),
            admissionChecksStrategy=record(admissionChecks=list_of(record(name=TEXT, onFlavors=list_of(TEXT)))),
            admissionChecks=list_of(TEXT),
            stopPolicy=TEXT,
            fairSharing=_FAIR_SHARING,
            admissionScope=record(admissionMode=TEXT),
        ),
        status=_QUEUE_STATUS,
        columns=(
            Column("Cohort", ".spec['cohortName','cohort']"),
            Column("Strategy", ".spec.queueingStrategy", wide=True),
            _PENDING,
            _ADMITTED._replace(wide=True),
        ),
    ),
    _kind(
        kind="LocalQueue",
        plural="localqueues",
        short_names=("queue", "queues", "lq"),
        namespaced=True,
        description="A namespace's way into a ClusterQueue.",
        spec=record(clusterQueue=TEXT, stopPolicy=TEXT, fairSharing=_FAIR_SHARING),
        status=_QUEUE_STATUS,
        columns=(Column("ClusterQueue", ".spec.clusterQueue"), _PENDING, _ADMITTED),
    ),
    _kind(
        kind="Cohort",
        plural="cohorts",
        short_names=("co",),
        description="ClusterQueues and cohorts that lend each other their idle quota.",
        spec=record(parentName=TEXT, resourceGroups=_GROUPS, fairSharing=_FAIR_SHARING),
        status=record(),
    ),
    _kind(
        kind="Workload",
        plural="workloads",
        short_names=("kwl", "kueueworkload", "kueueworkloads"),
        namespaced=True,
        selectable=(".status.admission.clusterQueue",),
        description="A job's request for quota, and the record of its admission.",
        spec=record(
            queueName=TEXT,
            podSets=list_of(record(name=TEXT, count=count(), minCount=count(), template=record())),
            priority=INTEGER,
            active=FLAG,
            maximumExecutionTimeSeconds=count(1),
        ),
        status=record(
            conditions=CONDITIONS,
            admission=record(clusterQueue=TEXT),
            admissionChecks=keyed_list("name", state=TEXT, message=TEXT),
            reclaimablePods=keyed_list("name", count=count()),
            nominatedClusterNames=list_of(TEXT),
            clusterName=TEXT,
        ),
        columns=(
            Column("Queue", ".spec.queueName"),
            Column("Reserved in", ".status.admission.clusterQueue"),
            condition_column("Admitted"),
            condition_column("Finished"),
        ),
    ),
    _kind(
        kind="WorkloadPriorityClass",
        plural="workloadpriorityclasses",
        short_names=("wpc",),
        description="A priority for admission, which leaves that of the pods as it is.",
        top_level={"value": INTEGER, "description": TEXT},
        columns=(Column("Value", ".value", "integer"),),
    ),
    _kind(
        kind="AdmissionCheck",
        plural="admissionchecks",
        short_names=("ac",),
        description="A controller that must agree before a workload which has quota may start.",
        spec=record(controllerName=TEXT, parameters=record(apiGroup=TEXT, kind=TEXT, name=TEXT)),
        status=record(conditions=CONDITIONS),
    ),
    _kind(
        kind="ProvisioningRequestConfig",
        plural="provisioningrequestconfigs",
        short_names=("prc",),
        description="How an admission check asks the autoscaler for nodes.",
        spec=record(
            provisioningClassName=TEXT,
            parameters=map_of(TEXT),
            managedResources=list_of(TEXT),
            retryStrategy=record(backoffLimitCount=count(), backoffBaseSeconds=count(), backoffMaxSeconds=count()),
            podSetUpdates=record(nodeSelector=list_of(record(key=TEXT, valueFromProvisioningClassDetail=TEXT))),
            podSetMergePolicy=TEXT,
        ),
        columns=(Column("Class", ".spec.provisioningClassName"),),
    ),
    _kind(
        kind="MultiKueueConfig",
        plural="multikueueconfigs",
        short_names=("mkconf",),
        description="The worker clusters to which an admission check sends workloads.",
        spec=record(clusters=list_of(TEXT), quotaManagement=TEXT),
    ),
    _kind(
        kind="MultiKueueCluster",
        plural="multikueueclusters",
        short_names=("mkc",),
        description="How to reach one worker cluster.",
        spec=record(clusterSource=record(kubeConfig=_KUBECONFIG), kubeConfig=_KUBECONFIG),
        status=record(conditions=CONDITIONS),
        columns=(condition_column("Active"),),
    ),
    _kind(
        kind="Topology",
        plural="topologies",
        short_names=("topo",),
        description="The node labels that divide a network into domains, widest first.",
        spec=record(levels=list_of(record(nodeLabel=TEXT))),
    ),
)
