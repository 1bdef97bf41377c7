# Prometheus alert rules for `gapscope watch`. Name this file under rule_files, and scrape with
# job_name: gapscope. `promtool test rules alerts.test.yml` checks them.
groups:
  - name: gapscope
    rules:
      # No `for`: a stall has already lasted five minutes or more when it is reported.
      - alert: ProverStalled
        expr: gapscope_open_incidents{kind="stall"} > 0 and ignoring (kind) gapscope_source_up == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.host }} holds work and finishes none of it."

      # A prover that is not running, a lost job, a crash loop, most proofs failing, or a missed deadline.
      - alert: ProverCritical
        expr: gapscope_problem{state="critical", problem!="stalled"}
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.host }} is critical: {{ $labels.problem }}."

      # A slowdown, an occasional failure, an unused GPU, or a threshold.
      - alert: ProverWarning
        expr: gapscope_problem{state="warning"}
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.host }} needs a look: {{ $labels.problem }}."

      # A host that cannot be reached, a file that is gone, or a pipe that has closed.
      - alert: SourceDown
        expr: gapscope_source_up == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The log of {{ $labels.host }} cannot be reached or read."

      # No `for`: it has been silent for --max-silence, and its process cannot be seen.
      - alert: SourceSilent
        expr: gapscope_problem{problem="silent"}
        labels: { severity: critical }
        annotations:
          summary: "The log of {{ $labels.host }} has long been silent."

      # Lines were lost, or the log is empty or filtered.
      - alert: ProverUnknown
        expr: gapscope_problem{state="unknown", problem!="silent"} and ignoring (problem, state) gapscope_source_up == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The log of {{ $labels.host }} does not show whether it is well: {{ $labels.problem }}."

      - alert: GpuStarved
        expr: |
          sum by (host, gpu) (rate(gapscope_gpu_seconds_total{cause="starved"}[30m]))
            / sum by (host, gpu) (rate(gapscope_gpu_seconds_total[30m])) > 0.25
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.host }} waits for synthesis {{ $value | humanizePercentage }} of the time."

      - alert: WatchDown
        expr: up{job="gapscope"} == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "gapscope watch on {{ $labels.instance }} does not answer."

      # With --textfile, node_exporter goes on serving the last file of a watch that has ended.
      - alert: WatchBehind
        expr: time() - gapscope_last_analysis_timestamp_seconds > 900 and gapscope_source_up == 1
        labels: { severity: critical }
        annotations:
          summary: "The log of {{ $labels.host }} has not been analysed for 15 minutes."
