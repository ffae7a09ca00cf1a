# Values for the chart: three replicas on a Redis of your own, with traces, alerts and dashboards.
replicas: 3
settings:
  scheduler-name: [rouse, volcano]
  managed-resources: true
redis:
  url: redis+sentinel://sentinel-0.example.com,sentinel-1.example.com,sentinel-2.example.com/main
  passwordSecret: {name: redis-login}
otel:
  OTEL_EXPORTER_OTLP_ENDPOINT: http://collector.monitoring:4318
monitoring:
  serviceMonitor: true
  prometheusRule: true
  dashboards: true
networkPolicy:
  enabled: true
