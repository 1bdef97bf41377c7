# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: a stall is reported at once, and only while the log can be read
    interval: 1m
    input_series:
      - { series: 'gapscope_open_incidents{host="a", kind="stall"}', values: 0 0 1 1 }
      - { series: 'gapscope_open_incidents{host="a", kind="slowdown"}', values: 1 1 1 1 }
      - { series: 'gapscope_problem{host="a", problem="stalled", state="critical"}', values: _ _ 1 1 }
      - { series: 'gapscope_source_up{host="a"}', values: 1 1 1 0 }
    alert_rule_test:
      - { eval_time: 1m, alertname: ProverStalled }
      - eval_time: 2m
        alertname: ProverStalled
        exp_alerts:
          - exp_labels: { host: a, kind: stall, severity: critical }
            exp_annotations: { summary: a holds work and finishes none of it. }
      - { eval_time: 2m, alertname: ProverCritical }
      - { eval_time: 3m, alertname: ProverStalled }

  - name: other problems are reported by their state
    interval: 1m
    input_series:
      - { series: 'gapscope_problem{host="a", problem="lost-jobs", state="critical"}', values: 1x10 }
      - { series: 'gapscope_problem{host="b", problem="unused-gpu", state="warning"}', values: 1x10 }
    alert_rule_test:
      - eval_time: 0m
        alertname: ProverCritical
        exp_alerts:
          - exp_labels: { host: a, problem: lost-jobs, state: critical, severity: critical }
            exp_annotations: { summary: "a is critical: lost-jobs." }
      - { eval_time: 4m, alertname: ProverWarning }
      - eval_time: 6m
        alertname: ProverWarning
        exp_alerts:
          - exp_labels: { host: b, problem: unused-gpu, state: warning, severity: warning }
            exp_annotations: { summary: "b needs a look: unused-gpu." }

  - name: a source that is down, is silent or has lost lines raises one alert each
    interval: 1m
    input_series:
      - { series: 'gapscope_source_up{host="down"}', values: 0x10 }
      - { series: 'gapscope_problem{host="down", problem="unreadable", state="unknown"}', values: 1x10 }
      - { series: 'gapscope_source_up{host="blip"}', values: 1 0 0 1x7 }
      - { series: 'gapscope_source_up{host="silent"}', values: 1x10 }
      - { series: 'gapscope_problem{host="silent", problem="silent", state="unknown"}', values: 1x10 }
      - { series: 'gapscope_source_up{host="holed"}', values: 1x10 }
      - { series: 'gapscope_problem{host="holed", problem="lost-lines", state="unknown"}', values: 1x10 }
    alert_rule_test:
      - { eval_time: 4m, alertname: SourceDown }
      - eval_time: 6m
        alertname: SourceDown
        exp_alerts:
          - exp_labels: { host: down, severity: critical }
            exp_annotations: { summary: The log of down cannot be reached or read. }
      - eval_time: 0m
        alertname: SourceSilent
        exp_alerts:
          - exp_labels: { host: silent, problem: silent, state: unknown, severity: critical }
            exp_annotations: { summary: The log of silent has long been silent. }
      - { eval_time: 4m, alertname: ProverUnknown }
      - eval_time: 6m
        alertname: ProverUnknown
        exp_alerts:
          - exp_labels: { host: holed, problem: lost-lines, state: unknown, severity: critical }
            exp_annotations: { summary: "The log of holed does not show whether it is well: lost-lines." }

  - name: a GPU is starved when more than a quarter of its time is
    interval: 1m
    input_series:
      - { series: 'gapscope_gpu_seconds_total{host="a", gpu="0", cause="starved"}', values: 0+24x70 }
      - { series: 'gapscope_gpu_seconds_total{host="a", gpu="0", cause="compute"}', values: 0+36x70 }
      - { series: 'gapscope_gpu_seconds_total{host="a", gpu="1", cause="starved"}', values: 0+6x70 }
      - { series: 'gapscope_gpu_seconds_total{host="a", gpu="1", cause="compute"}', values: 0+54x70 }
    alert_rule_test:
      - { eval_time: 20m, alertname: GpuStarved }
      - eval_time: 70m
        alertname: GpuStarved
        exp_alerts:
          - exp_labels: { host: a, gpu: "0", severity: warning }
            exp_annotations: { summary: GPU 0 of a waits for synthesis 40% of the time. }

  - name: the watch itself is watched
    interval: 1m
    input_series:
      - { series: 'up{job="gapscope", instance="monitor:9877"}', values: 1 0x20 }
      - { series: 'gapscope_last_analysis_timestamp_seconds{host="a"}', values: 0x20 }
      - { series: 'gapscope_last_analysis_timestamp_seconds{host="b"}', values: 0+60x20 }
      - { series: 'gapscope_source_up{host="a"}', values: 1x20 }
      - { series: 'gapscope_source_up{host="b"}', values: 1x20 }
    alert_rule_test:
      - { eval_time: 3m, alertname: WatchDown }
      - eval_time: 7m
        alertname: WatchDown
        exp_alerts:
          - exp_labels: { job: gapscope, instance: "monitor:9877", severity: critical }
            exp_annotations: { summary: "gapscope watch on monitor:9877 does not answer." }
      - { eval_time: 14m, alertname: WatchBehind }
      - eval_time: 16m
        alertname: WatchBehind
        exp_alerts:
          - exp_labels: { host: a, severity: critical }
            exp_annotations: { summary: The log of a has not been analysed for 15 minutes. }
