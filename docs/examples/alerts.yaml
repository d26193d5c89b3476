# Prometheus alerts for a scrape job called blkd. docs/operations.md says what to do about each.
groups:
  - name: blkd
    rules:
      - alert: BlkdDown
        expr: up{job="blkd"} == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer; its guests' I/O may be waiting."}
      - alert: BlkdWritesWait
        expr: blkd_writes_waiting == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The log of {{ $labels.instance }} is full, so guests' writes wait."}
      - alert: BlkdCacheFailing
        expr: blkd_cache_failing == 1
        labels: {severity: critical}
        annotations: {summary: "The cache device of {{ $labels.instance }} is failing; see blkctl status."}
      - alert: BlkdCacheDeviceLost
        expr: blkd_cache_devices_lost > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} does without a --cache-device; see blkctl status."}
      - alert: BlkdStoreFailing
        expr: blkd_store_failing_seconds > 60
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot use its store; see blkctl status."}
      - alert: BlkdRequestsStuck
        expr: blkd_store_stuck_requests > 0 and blkd_store_failing_seconds == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The store keeps refusing some objects to {{ $labels.instance }}; see the daemon's log."}
      - alert: BlkdCommitsFailing
        expr: blkd_commits_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot commit what its guests write; see blkctl status."}
      - alert: BlkdIdentityChanged
        expr: blkd_identity_changed == 1
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has taken a new id; see blkctl status."}
      - alert: BlkdUploadsLag
        expr: blkd_unsent_age_seconds > 300
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "Losing {{ $labels.instance }} now would lose {{ $value | humanizeDuration }} of writes."}
      - alert: BlkdDamage
        expr: increase(blkd_damaged_blocks_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Blocks failed their checksum on {{ $labels.instance }}; the daemon's log names them."}
      - alert: BlkdFenced
        expr: blkd_fenced_volumes > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has fenced volumes; rescue them before gc runs."}
      - alert: BlkdSlowWrites
        expr: >
          histogram_quantile(0.99,
            sum by (instance, le) (rate(blkd_io_duration_seconds_bucket{op="write"}[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "One write in a hundred takes over 100 ms on {{ $labels.instance }}."}
