# For compose and for the chart, which puts its release in place of the job `cil`.
groups:
  - name: cil
    rules:
      # The learner's last word, kept for an hour after it has gone.
      - record: job:cil_run_complete:last
        expr: last_over_time((max by (job) (last_over_time(cil_run_complete{job="cil"}[90s])))[1h:30s])

      - alert: CilRunStalled
        expr: changes(cil_env_steps_total{job="cil"}[2m]) == 0 and cil_run_complete{job="cil"} == 0
        # A Procgen rollout on CPUs takes minutes.
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} has not trained for 15 minutes. `cil status` says what it waits for."

      - alert: CilNoActors
        expr: cil_actors{job="cil"} == 0 and cil_run_complete{job="cil"} == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} has no actors."

      # Scaling down to what the learner wants is no loss.
      - alert: CilActorsLost
        expr: >-
          cil_actors{job="cil"} > 0
          and cil_actors{job="cil"} < max_over_time(cil_actors{job="cil"}[1h])
          and cil_actors{job="cil"} < cil_actors_wanted{job="cil"}
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} is down to {{ $value }} actors, and its learner waits for them."

      # The learner exits after one scrape of this.
      - alert: CilLossNotFinite
        expr: max by (job) (max_over_time(cil_non_finite{job="cil"}[1h])) == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} stopped on a loss or weight that is not finite. Its log names the last good checkpoint."

      # A full disk stops the learner, so this looks back.
      - alert: CilDiskAlmostFull
        expr: >-
          min by (job, role) (
            last_over_time(cil_disk_free_bytes{job="cil"}[15m]) / last_over_time(cil_disk_size_bytes{job="cil"}[15m])
          ) < 0.05
          unless on (job) job:cil_run_complete:last{job="cil"} == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The {{ $labels.role }} of {{ $labels.job }} has {{ $value | humanizePercentage }} of its disk free."

      - alert: CilLearnerDown
        expr: job:cil_run_complete:last{job="cil"} == 0 unless on (job) up{job="cil", role="learner"} == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The learner of {{ $labels.job }} went away before its run was complete."

      - alert: CilReplayDown
        expr: up{job="cil", role="replay"} == 0 and on (job) cil_run_complete{job="cil"} == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The replay {{ $labels.instance }} of {{ $labels.job }} does not answer."
