# Prometheus rules. docs/reference/observability.md says what to do about each.
groups:
  - name: rouse
    rules:
      - alert: RouseDown
        expr: absent(rouse_ready == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of Rouse is ready, so no job starts.
      - alert: RouseReplicaNotReady
        expr: rouse_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not ready. Its /readyz says why."
      - alert: RouseApiServerAway
        expr: rouse_api_server_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The API server does not answer {{ $labels.instance }}."
      - alert: RouseLedgerAway
        expr: rouse_ledger_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Redis does not answer {{ $labels.instance }}. Peers that reach it, or else one leader, do its work."
      - alert: RouseSecondInstance
        expr: rouse_other_instance == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Another instance of Rouse has the queues, so {{ $labels.instance }} starts no work in them."
      - alert: RouseLedgerLosesData
        expr: increase(rouse_ledger_epochs_total[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: Redis keeps restarting or losing Rouse's keys. Each time, admission stops for a list of all pods.
      - alert: RouseWatchFailing
        expr: rouse_watch_synced == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot follow {{ $labels.kind }}, so its view is out of date."
      - alert: RouseUnreadableObjects
        expr: increase(rouse_watch_malformed_total[30m]) > 0
        labels: {severity: info}
        annotations:
          summary: "Some {{ $labels.kind }} cannot be read. The log names them."
      - alert: RouseStalled
        expr: rouse_awake_jobs > 0 and rate(rouse_evaluations_total[5m]) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Jobs await an attempt on {{ $labels.instance }}, and none is made."
      - alert: RouseWritesFailing
        expr: >-
          rate(rouse_bind_errors_total[5m]) + rate(rouse_admission_errors_total[5m])
          + rate(rouse_eviction_errors_total[5m]) + rate(rouse_outbox_errors_total[5m]) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The API server keeps refusing or losing the writes of {{ $labels.instance }}."
      - alert: RouseGangsRolledBack
        expr: increase(rouse_gang_rollbacks_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A gang was evicted because too few of its pods could be bound. The log names it.
      - alert: RouseMissedWake
        expr: increase(rouse_started_by_watchdog_total[1h]) > 0
        labels: {severity: info}
        annotations:
          summary: A job started only thanks to the watchdog, which is a bug in Rouse. The log has its rejection.
      - alert: RouseQueueInactive
        expr: max by (job, queue) (rouse_queue_waiting_jobs) > 0 and max by (job, queue) (rouse_queue_active) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Jobs wait in {{ $labels.queue }}, which is stopped or invalid."
      - alert: RouseQueueStarved
        expr: >-
          max by (job, queue) (rouse_queue_waiting_jobs) > 0 and max by (job, queue) (rouse_queue_running) == 0
          and max by (job, queue) (rouse_queue_active) == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Jobs wait in {{ $labels.queue }}, and nothing has run there for an hour."
      - alert: RouseExportFailing
        expr: rate(rouse_export_errors_total[10m]) > 0 or rate(rouse_dropped_spans_total[10m]) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} loses spans or metrics on the way to the collector. Scheduling is not affected."
