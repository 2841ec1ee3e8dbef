rule_files: [../chart/monitoring/alerts.yaml]
evaluation_interval: 15s

# A sample a minute is enough, except where the learner's last scrape matters.
tests:
  - name: slow rollouts, fewer actors than before but enough, and a short restart raise nothing
    interval: 1m
    input_series:
      - { series: 'up{job="cil", role="learner"}', values: 1x30 0x2 1x30 }
      - { series: 'up{job="cil", role="replay"}', values: 1x10 0x2 1x50 }
      - { series: 'cil_run_complete{job="cil"}', values: 0x30 stale _ _ 0x30 }
      - { series: 'cil_env_steps_total{job="cil"}', values: 0x12 100x12 200x4 stale _ _ 200x8 300x12 400x8 }
      - { series: 'cil_actors{job="cil"}', values: 0x2 8x10 2x50 }
      - { series: 'cil_actors_wanted{job="cil"}', values: 2x64 }
      - { series: 'cil_non_finite{job="cil"}', values: 0x64 }
      - { series: 'cil_disk_free_bytes{job="cil", role="learner"}', values: 6x64 }
      - { series: 'cil_disk_size_bytes{job="cil", role="learner"}', values: 100x64 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[1d])', eval_time: 63m }

  - name: a complete run raises nothing while its learner stays
    interval: 1m
    input_series:
      - { series: 'up{job="cil", role="learner"}', values: 1x60 }
      - { series: 'up{job="cil", role="replay"}', values: 1x10 0x50 }
      - { series: 'cil_run_complete{job="cil"}', values: 0x5 1x55 }
      - { series: 'cil_env_steps_total{job="cil"}', values: 0+10x5 60x55 }
      - { series: 'cil_actors{job="cil"}', values: 3x5 0x55 }
      - { series: 'cil_actors_wanted{job="cil"}', values: 4x5 0x55 }
      - { series: 'cil_disk_free_bytes{job="cil", role="learner"}', values: 9x5 1x55 }
      - { series: 'cil_disk_size_bytes{job="cil", role="learner"}', values: 100x60 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[1d])', eval_time: 60m }

  - name: a run that took two pods and was seen complete once raises nothing
    interval: 5s
    input_series:
      - { series: 'up{job="cil", role="learner", pod="a"}', values: 1x60 stale }
      - { series: 'cil_run_complete{job="cil", pod="a"}', values: 0x60 stale }
      - { series: 'up{job="cil", role="learner", pod="b"}', values: _x70 1x51 stale }
      - { series: 'cil_run_complete{job="cil", pod="b"}', values: _x70 0x50 1 stale }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[1d])', eval_time: 90m }

  - name: a stall
    interval: 1m
    input_series:
      - { series: 'cil_run_complete{job="cil"}', values: 0x40 }
      - { series: 'cil_env_steps_total{job="cil"}', values: 0+10x5 50x24 60+10x10 }
      - { series: 'cil_run_complete{job="another"}', values: 0x40 }
      - { series: 'cil_env_steps_total{job="another"}', values: 0x40 }
    alert_rule_test:
      - { alertname: CilRunStalled, eval_time: 19m }
      - alertname: CilRunStalled
        eval_time: 23m
        exp_alerts:
          - exp_labels: { job: cil, severity: critical }
            exp_annotations: { summary: "cil has not trained for 15 minutes. `cil status` says what it waits for." }
      - { alertname: CilRunStalled, eval_time: 33m }

  - name: some actors are lost, and then all
    interval: 1m
    input_series:
      - { series: 'cil_run_complete{job="cil"}', values: 0x40 }
      - { series: 'cil_actors{job="cil"}', values: 8x9 3x9 0x9 8x9 }
      - { series: 'cil_actors_wanted{job="cil"}', values: 12x40 }
    alert_rule_test:
      - { alertname: CilActorsLost, eval_time: 14m }
      - alertname: CilActorsLost
        eval_time: 16m
        exp_alerts:
          - exp_labels: { job: cil, severity: warning }
            exp_annotations: { summary: "cil is down to 3 actors, and its learner waits for them." }
      - { alertname: CilNoActors, eval_time: 24m }
      - alertname: CilNoActors
        eval_time: 26m
        exp_alerts:
          - exp_labels: { job: cil, severity: critical }
            exp_annotations: { summary: cil has no actors. }
      - { alertname: CilNoActors, eval_time: 38m }
      - { alertname: CilActorsLost, eval_time: 38m }

  - name: a loss that is not finite is seen once and stays raised
    interval: 5s
    input_series:
      - { series: 'cil_non_finite{job="cil"}', values: 0x60 1 stale }
    alert_rule_test:
      - { alertname: CilLossNotFinite, eval_time: 5m }
      - { alertname: CilLossNotFinite, eval_time: 6m, exp_alerts: &not-finite [{
          exp_labels: { job: cil, severity: critical },
          exp_annotations: { summary: cil stopped on a loss or weight that is not finite. Its log names the last good checkpoint. } }] }
      - { alertname: CilLossNotFinite, eval_time: 60m, exp_alerts: *not-finite }
      - { alertname: CilLossNotFinite, eval_time: 70m }

  - name: a disk fills and stops the learner
    interval: 1m
    input_series:
      - { series: 'up{job="cil", role="learner"}', values: 1x10 0x20 }
      - { series: 'cil_run_complete{job="cil"}', values: 0x10 stale }
      - { series: 'cil_disk_free_bytes{job="cil", role="learner"}', values: 50x9 1 stale }
      - { series: 'cil_disk_size_bytes{job="cil", role="learner"}', values: 100x10 stale }
      - { series: 'cil_disk_free_bytes{job="cil", role="replay"}', values: 50x30 }
      - { series: 'cil_disk_size_bytes{job="cil", role="replay"}', values: 100x30 }
    alert_rule_test:
      - { alertname: CilDiskAlmostFull, eval_time: 9m }
      - alertname: CilDiskAlmostFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: cil, role: learner, severity: critical }
            exp_annotations: { summary: The learner of cil has 1% of its disk free. }
      - { alertname: CilLearnerDown, eval_time: 15m }
      - { alertname: CilLearnerDown, eval_time: 17m, exp_alerts: &learner-down [{
          exp_labels: { job: cil, severity: critical },
          exp_annotations: { summary: The learner of cil went away before its run was complete. } }] }

  - name: a complete run is given more steps, and its new pod vanishes
    interval: 1m
    input_series:
      - { series: 'up{job="cil", role="learner", pod="a"}', values: 1x5 stale }
      - { series: 'cil_run_complete{job="cil", pod="a"}', values: 0x4 1 stale }
      - { series: 'up{job="cil", role="learner", pod="b"}', values: _x10 1x5 stale }
      - { series: 'cil_run_complete{job="cil", pod="b"}', values: _x10 0x5 stale }
    alert_rule_test:
      - { alertname: CilLearnerDown, eval_time: 25m, exp_alerts: *learner-down }

  - name: one shard is down
    interval: 1m
    input_series:
      - { series: 'cil_run_complete{job="cil"}', values: 0x20 }
      - { series: 'up{job="cil", role="replay", instance="a"}', values: 1x20 }
      - { series: 'up{job="cil", role="replay", instance="b"}', values: 1x4 0x15 }
    alert_rule_test:
      - alertname: CilReplayDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: { job: cil, role: replay, instance: b, severity: critical }
            exp_annotations: { summary: The replay b of cil does not answer. }
