# docs/administration/install.md explains these, and values.schema.json refuses any other.

# scheduler: everything.
# shadow: one replica that plans, logs what it would do, and has no right to write.
# topology: only makes HyperNodes from settings.topology-level, for another scheduler.
mode: scheduler

image:
  # No image is published. Build deploy/Dockerfile, push it, and name it here.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The other modes run one.
replicas: 2

# Keys of the settings file, as in docs/reference/configuration.md. Quote "on" and "off".
settings:
  scheduler-name: [rouse]

# Kueue's Configuration, with its apiVersion and kind.
kueueConfig: {}

redis:
  # With neither this nor a url, one replica schedules and the others stand by.
  bundled: true
  # On CRI-O, which can refuse a short name, put its registry in front.
  image: redis:8.8-alpine
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  # An external Redis, which is then used instead. Its password goes in passwordSecret.
  url: ""
  # A Secret of yours. Without one, the bundled Redis gets a generated password.
  passwordSecret:
    name: ""
    key: password

webhook:
  # Holds labelled work from its creation.
  enabled: true

crds:
  # Create those that are missing, before each install and upgrade. None is ever replaced or deleted.
  install: true

uninstall:
  # Let pods that wait for admission start, outside any quota. Otherwise they stay gated, and each is told so.
  liftGates: false

# Set this where a pod's first address is IPv6. Rouse then listens on IPv6 instead of IPv4.
ipv6: false

service:
  # Keeps the webhook and the dashboard reachable on unready pods, including those that are still starting.
  publishNotReadyAddresses: false

rbac:
  # Who may reach Rouse through the API server's proxy, as `rouse why` does. Each sees only their own namespaces.
  clients:
    - {kind: Group, name: system:authenticated}
  # Let Rouse create a webhook registration of any name, instead of only filling in the chart's.
  anyInstance: false
  # Let Rouse annotate nodes, which it must to give out HAMi's GPUs.
  hami: false

# OTEL_* variables, such as OTEL_EXPORTER_OTLP_ENDPOINT.
otel: {}

monitoring:
  # These two need the Prometheus Operator's CRDs.
  serviceMonitor: false
  prometheusRule: false
  # The labels by which your Prometheus selects them.
  labels: {}
  # A ConfigMap for Grafana's sidecar.
  dashboards: false
  dashboardLabels:
    grafana_dashboard: "1"

networkPolicy:
  enabled: false
  # Peers that may reach the port https. Empty means all. The API server must be among them for `rouse why`.
  httpFrom: []

resources:
  requests: {cpu: 500m, memory: 512Mi}
  limits: {memory: 2Gi}

# If empty, the chart makes a class above all workloads that preempts none. One of yours needs preemptionPolicy: Never too.
priorityClassName: ""
# For every pod of the chart.
nodeSelector: {}
tolerations: []
# Set this to null where the platform assigns users itself.
runAsUser: 65532
# For the replicas.
podAnnotations: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
