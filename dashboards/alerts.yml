groups:
  - name: duly
    rules:
      - alert: DulyDown
        expr: up{job="duly"} == 0 or absent(up{job="duly"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The daemon does not answer. Running tasks carry on, but none starts; read its log.

      - alert: DulyNoRunner
        expr: duly_runners_connected == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The daemon has no runner, so no task starts. Read the runner's log.

      # The counter catches a late task that ended between two scrapes; the gauge, one that is still waiting.
      - alert: DulyTasksLate
        expr: increase(duly_tasks_late_total[15m]) > 0 or duly_overdue_tasks > 0
        labels: { severity: warning }
        annotations:
          summary: Tasks have run out of tolerance. `duly ls --late` lists them.

      - alert: DulyAttemptsFailing
        expr: |
          sum without (outcome) (rate(duly_attempts_total{outcome!~"success|cancelled|preempted"}[30m]))
            / sum without (outcome) (rate(duly_attempts_total{outcome!~"cancelled|preempted"}[30m])) > 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the last half hour's attempts failed. `duly events` says how."

      - alert: DulyOverloaded
        expr: duly_overloaded == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: There is lastingly more work than machine. Raise the budgets, or submit less.

      - alert: DulySlowCommits
        expr: histogram_quantile(0.9, rate(duly_commit_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: One commit in ten takes over 250 ms, and every submission and start waits for one. Check the disk.

      - alert: DulyDiskFilling
        expr: duly_disk_free_bytes < 2 * 1024 ^ 3 unless duly_disk_low == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The store's disk has {{ $value | humanize1024 }}B left. Free some, or lower `keep`.

      - alert: DulyDiskLow
        expr: duly_disk_low == 1
        labels: { severity: critical }
        annotations:
          summary: The store's disk is nearly full, and submissions are refused until there is room.

  # A single machine has none of these series.
  - name: duly-cluster
    rules:
      - alert: DulyNoLeader
        expr: max by (job) (duly_leader) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No node leads. Running tasks carry on, but none starts; check that etcd has its quorum.

      - alert: DulyNodeAway
        expr: duly_node_connected == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: The leader cannot reach {{ $labels.node }}, whose tasks keep their locks until it is back or removed.
