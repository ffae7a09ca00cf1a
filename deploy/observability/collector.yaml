# An OpenTelemetry Collector between Rouse and a store of traces: otelcol --config collector.yaml
#
#   LISTEN_ON        the address to listen on; in a pod, its IP
#   TRACES_ENDPOINT  the store's OTLP/HTTP address, such as http://tempo.monitoring:4318
#
# Prometheus scrapes the metrics from Rouse itself, so give Rouse OTEL_METRICS_EXPORTER=none.
# Sample in Rouse and not here: a job's spans come hours apart, long after a tail sampler has decided.
receivers:
  otlp:
    protocols:
      http:
        endpoint: ${env:LISTEN_ON:-127.0.0.1}:4318
      grpc:
        endpoint: ${env:LISTEN_ON:-127.0.0.1}:4317

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 400
  batch: {}

exporters:
  otlphttp:
    endpoint: ${env:TRACES_ENDPOINT}

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [otlphttp]
