# promtool test rules alerts.test.yml
# Each test asks which alerts are firing, all of them, before and after a fault. A sample is a minute.

rule_files: [alerts.yml]

tests:
  - name: a restart is no outage, but minutes of silence are
    interval: 1m
    input_series:
      - { series: 'up{job="duly"}', values: 1 0 1 1 0x5 }
    promql_expr_test:
      - { eval_time: 2m, expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', exp_samples: [] }
      - { eval_time: 7m, expr: *firing, exp_samples: [{ labels: '{alertname="DulyDown"}', value: 1 }] }

  - name: a daemon that is not scraped counts as down
    interval: 1m
    input_series:
      - { series: 'up{job="other"}', values: 1x5 }
    promql_expr_test:
      - { eval_time: 3m, expr: *firing, exp_samples: [{ labels: '{alertname="DulyDown"}', value: 1 }] }

  - name: a runner that stays away
    interval: 1m
    input_series:
      - { series: 'up{job="duly"}', values: 1x90 }
      - { series: 'duly_runners_connected', values: 1 0 1 1 0x5 }
    promql_expr_test:
      - { eval_time: 2m, expr: *firing, exp_samples: [] }
      - { eval_time: 7m, expr: *firing, exp_samples: [{ labels: '{alertname="DulyNoRunner"}', value: 1 }] }

  - name: a late task that has already ended
    interval: 1m
    input_series:
      - { series: 'up{job="duly"}', values: 1x90 }
      - { series: 'duly_tasks_late_total', values: 3x5 4x30 }
      - { series: 'duly_overdue_tasks', values: 0x40 }
    promql_expr_test:
      - { eval_time: 5m, expr: *firing, exp_samples: [] }
      - { eval_time: 7m, expr: *firing, exp_samples: [{ labels: '{alertname="DulyTasksLate"}', value: 1 }] }
      - { eval_time: 30m, expr: *firing, exp_samples: [] }

  - name: a late task that is still waiting
    interval: 1m
    input_series:
      - { series: 'up{job="duly"}', values: 1x90 }
      - { series: 'duly_tasks_late_total', values: 1x40 }
      - { series: 'duly_overdue_tasks', values: 1x30 0x9 }
    promql_expr_test:
      - { eval_time: 30m, expr: *firing, exp_samples: [{ labels: '{alertname="DulyTasksLate"}', value: 1 }] }
      - { eval_time: 35m, expr: *firing, exp_samples: [] }

  - name: failures count once they are over a tenth, and cancellations never
    interval: 1m
    input_series:
      - { series: 'up{job="duly"}', values: 1x90 }
      - { series: 'duly_attempts_total{outcome="success"}', values: 0+20x60 }
      - { series: 'duly_attempts_total{outcome="cancelled"}', values: 0+50x60 }
      - { series: 'duly_attempts_total{outcome="exit"}', values: 0+1x60 }
      - { series: 'duly_attempts_total{outcome="memory"}', values: 0x30 0+5x29 }
    promql_expr_test:
      - { eval_time: 30m, expr: *firing, exp_samples: [] }
      - { eval_time: 60m, expr: *firing, exp_samples: [{ labels: '{alertname="DulyAttemptsFailing"}', value: 1 }] }

  - name: a lack of capacity must last
    interval: 1m
    input_series:
      - { series: 'up{job="duly"}', values: 1x90 }
      - { series: 'duly_overloaded', values: 1x10 0 1x20 }
    promql_expr_test:
      - { eval_time: 20m, expr: *firing, exp_samples: [] }
      - { eval_time: 30m, expr: *firing, exp_samples: [{ labels: '{alertname="DulyOverloaded"}', value: 1 }] }

  - name: commits turn slow
    interval: 1m
    input_series:
      - { series: 'up{job="duly"}', values: 1x90 }
      - { series: 'duly_commit_seconds_bucket{le="0.25"}', values: 0+100x20 2050+50x19 }
      - { series: 'duly_commit_seconds_bucket{le="1"}', values: 0+100x40 }
      - { series: 'duly_commit_seconds_bucket{le="+Inf"}', values: 0+100x40 }
    promql_expr_test:
      - { eval_time: 20m, expr: *firing, exp_samples: [] }
      - { eval_time: 40m, expr: *firing, exp_samples: [{ labels: '{alertname="DulySlowCommits"}', value: 1 }] }

  - name: the disk fills, and only the graver alert fires
    interval: 1m
    input_series:
      - { series: 'up{job="duly"}', values: 1x90 }
      - { series: 'duly_disk_free_bytes', values: 9e9x15 1e9x15 1e8x5 }
      - { series: 'duly_disk_low', values: 0x31 1x5 }
    promql_expr_test:
      - { eval_time: 15m, expr: *firing, exp_samples: [] }
      - { eval_time: 30m, expr: *firing, exp_samples: [{ labels: '{alertname="DulyDiskFilling"}', value: 1 }] }
      - { eval_time: 35m, expr: *firing, exp_samples: [{ labels: '{alertname="DulyDiskLow"}', value: 1 }] }

  - name: a change of leader is no outage, but having none is
    interval: 1m
    input_series:
      - { series: 'up{job="duly"}', values: 1x90 }
      - { series: 'duly_leader{job="duly", instance="a"}', values: 1 0x9 }
      - { series: 'duly_leader{job="duly", instance="b"}', values: 0 0 1 1 0x5 }
    promql_expr_test:
      - { eval_time: 3m, expr: *firing, exp_samples: [] }
      - { eval_time: 6m, expr: *firing, exp_samples: [{ labels: '{alertname="DulyNoLeader"}', value: 1 }] }

  - name: a node that stays away
    interval: 1m
    input_series:
      - { series: 'up{job="duly"}', values: 1x90 }
      - { series: 'duly_node_connected{node="beta"}', values: 1 0 1 1 0x5 }
    promql_expr_test:
      - { eval_time: 2m, expr: *firing, exp_samples: [] }
      - { eval_time: 7m, expr: *firing, exp_samples: [{ labels: '{alertname="DulyNodeAway"}', value: 1 }] }
