# Prometheus alert rules. They need both the workers and the API to be scraped; see docs/monitoring.md.
groups:
  - name: inturn
    rules:
      - alert: InturnNoWorkers
        expr: max by (app) (inturn_workers) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No worker of {{ $labels.app }} is running"
          description: Jobs wait in the broker. Start a worker, or read why the last one exited.

      - alert: InturnPartitionsUnowned
        expr: min by (app) (inturn_partitions_unowned) > 0 and max by (app) (inturn_workers) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.app }} have no owner"
          description: Their keys make no progress. Run `inturn doctor`.

      - alert: InturnApiCannotUseBroker
        expr: inturn_broker_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The API at {{ $labels.instance }} cannot use the broker"
          description: The broker is unreachable, or has raised a memory or disk alarm. Submissions are refused.

      - alert: InturnWorkerCannotUseBroker
        expr: inturn_worker_connected == 0 or inturn_worker_blocked == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The worker at {{ $labels.instance }} cannot use the broker"
          description: The broker is unreachable, or has raised a memory or disk alarm. The worker's log says which.

      - alert: InturnWorkerReportsProblems
        expr: inturn_worker_problems > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The worker at {{ $labels.instance }} reports a fault"
          description: The dashboard and the worker's log have the fault and its remedy.

      - alert: InturnPartitionsFull
        expr: sum by (app) (inturn_partitions_full) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.app }} have stopped reading, for lack of memory"
          description: Raise --memory, add workers, or free the stuck keys that the dashboard lists.

      - alert: InturnBacklogGrowing
        expr: >-
          (max by (app) (min_over_time(inturn_jobs_unread[10m])) > 1000
          and max by (app) (deriv(inturn_jobs_unread[10m])) > 0)
          or (sum by (app) (min_over_time(inturn_jobs{state="queued"}[10m])) > 1000
          and sum by (app) (deriv(inturn_jobs{state="queued"}[10m])) > 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Jobs for {{ $labels.app }} arrive faster than they are done"
          description: Add workers or raise --concurrency, unless the app is paused or a partition is full.

      - alert: InturnWorkerSaturated
        expr: inturn_worker_slots_used / inturn_worker_slots > 0.95
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The worker at {{ $labels.instance }} has no free slots"
          description: Add workers or raise --concurrency.

      - alert: InturnJobsFailing
        expr: >-
          sum by (app, job_name) (rate(inturn_jobs_finished_total{state=~"failed|expired"}[10m]))
          / sum by (app, job_name) (rate(inturn_jobs_finished_total[10m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.job_name }} jobs fail or expire"
          description: Run `inturn dead list` for the errors.

      - alert: InturnJobsDiverged
        expr: sum by (app) (inturn_jobs_diverged) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} jobs of {{ $labels.app }} have diverged"
          description: >-
            Each holds its key and runs no step. `inturn status` lists the keys, and `inturn status KEY` has the error.
            Roll the code back, or use `inturn retry --accept` or `inturn cancel --force`.

      - alert: InturnJobsRetrying
        expr: sum by (app) (inturn_jobs{state="retrying"}) - sum by (app) (inturn_jobs_diverged) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.app }} has had jobs in back-off for an hour"
          description: Each holds its key. The dashboard lists them with their last errors.

      - alert: InturnDeadLetters
        expr: max by (app) (inturn_dead_letters) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.app }} has {{ $value }} dead letters"
          description: Look with `inturn dead list`, then retry or drop them.

      - alert: InturnKeysPaused
        expr: sum by (app) (inturn_paused_keys) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} keys of {{ $labels.app }} are paused"
          description: Their jobs wait until someone resumes the key or retries the job that failed.

      - alert: InturnAppPaused
        expr: sum by (app) (inturn_partitions_paused) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.app }} has been paused for an hour"
          description: No job begins until it is resumed.

      - alert: InturnApiErrors
        expr: >-
          sum by (app) (rate(inturn_http_requests_total{status=~"5..", route!="/readyz"}[5m]))
          / sum by (app) (rate(inturn_http_requests_total{route!~"/metrics|/healthz|/readyz"}[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to the API of {{ $labels.app }} fail"
          description: The API's log has the causes.

      - alert: InturnHistoryBehind
        expr: >-
          max by (app) (max_over_time(inturn_history_lag_seconds[5m])) > 300
          or max by (app) (inturn_history_failing) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The archive of {{ $labels.app }} is behind, or cannot be written"
          description: Its records wait in the broker until that queue is full. Run `inturn doctor`.

      - alert: InturnHistoryDropping
        expr: sum by (app) (increase(inturn_history_dropped_total[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "The archive of {{ $labels.app }} is losing records"
          description: Its queue is full or gone. Jobs go on. Bring the archive's database back.
