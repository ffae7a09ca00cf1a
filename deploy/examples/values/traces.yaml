# Values for the chart: send a tenth of the jobs' traces to a Collector, such as that of deploy/observability.
otel:
  OTEL_EXPORTER_OTLP_ENDPOINT: http://collector.monitoring:4318
  OTEL_METRICS_EXPORTER: none
  OTEL_TRACES_SAMPLER: parentbased_traceidratio
  OTEL_TRACES_SAMPLER_ARG: 0.1
