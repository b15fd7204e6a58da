# Prometheus alert rules. They expect the job that scrapes the daemons to be named roced.
groups:
  - name: roced
    rules:
      - alert: RocedDown
        expr: up{job="roced"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
      - alert: RocedLinkDown
        expr: roced_device_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.device }} is down on {{ $labels.instance }}"
      - alert: RocedWorkerStalled
        expr: roced_worker_stalled == 1
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: "Worker {{ $labels.worker }} of {{ $labels.instance }} has stopped"
      - alert: RocedWorkerSaturated
        expr: rate(roced_worker_busy_seconds_total[5m]) > 0.95
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Worker {{ $labels.worker }} of {{ $labels.instance }} has no time left; add workers"
      - alert: RocedTimeouts
        expr: sum by (instance) (rate(roced_worker_timeouts_total[5m])) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "QPs on {{ $labels.instance }} often get no answer"
      - alert: RocedKeysRefused
        expr: sum by (instance) (increase(roced_key_refusals_total[5m])) > 0
        for: 0s
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused an access; see its log, and `roce keys explain`"
      - alert: RocedEventsLost
        expr: increase(roced_lost_events_total[5m]) > 0
        for: 0s
        labels: {severity: warning}
        annotations:
          summary: "A client of {{ $labels.instance }} does not read its events"
