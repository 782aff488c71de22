# Prometheus rules for a scrape job named kvferry. The chart puts its own job's name in its place.
groups:
  - name: kvferry
    rules:
      - alert: KvferryAgentDown
        # An embedded agent starts only once its engine has loaded the model. So the pod must
        # have answered before, and the alert itself remembers that for longer than 6 hours.
        expr: >-
          up{job="kvferry"} == 0 and on (job, namespace, pod, instance) (
            last_over_time(kvferry_ready{job="kvferry"}[6h])
            or max_over_time(ALERTS{job="kvferry", alertname="KvferryAgentDown"}[10m]))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: An agent has stopped answering.
          description: >-
            {{ $labels.pod }} ({{ $labels.instance }}) has not been scraped for 5 minutes.
            Look at its restarts and its log.

      - alert: KvferryNoAgents
        expr: absent(kvferry_ready{job="kvferry"})
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: No agent is being scraped.
          description: >-
            {{ $labels.job }} has had no metrics for 30 minutes, so its other alerts cannot fire.
            Check the pods, and that Prometheus selects the PodMonitor and may reach them.

      - alert: KvferryAgentNotReady
        expr: kvferry_ready{job="kvferry"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: An agent is stuck draining.
          description: >-
            {{ $labels.pod }} ({{ $labels.instance }}) has refused new work for 10 minutes.
            Restart the pod.

      - alert: KvferryPullsFailing
        # A cancel is the engine's choice, and refusals have an alert of their own.
        expr: >-
          sum by (job, namespace, pod) (
            rate(kvferry_pulls_total{job="kvferry", outcome=~"aborted|unavailable|timeout|failed"}[5m]))
          / sum by (job, namespace, pod) (rate(kvferry_pulls_total{job="kvferry"}[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of pulls fail.
          description: >-
            {{ $value | humanizePercentage }} of the pulls of {{ $labels.pod }} fail.
            Its log names the peers.

      - alert: KvferryPullsRefused
        expr: sum by (job, namespace, reason) (rate(kvferry_refusals_total{job="kvferry"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pulls keep being refused.
          description: >-
            Pulls have been refused for 15 minutes, with the reason {{ $labels.reason }}.
            The engine's errors name the cause.

      - alert: KvferryDamagedData
        expr: increase(kvferry_pulls_total{job="kvferry", outcome="damaged"}[30m]) > 0
        labels: {severity: critical}
        annotations:
          summary: A chunk arrived damaged.
          description: >-
            {{ $labels.pod }} received bytes that differ from those sent.
            The pull failed. Check the network and the hosts' memory.

      - alert: KvferryLeasesExpiring
        expr: >-
          sum by (job, namespace, pod) (rate(kvferry_offers_total{job="kvferry", outcome="expired"}[5m]))
          / sum by (job, namespace, pod) (rate(kvferry_offers_total{job="kvferry"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of offers expire.
          description: >-
            {{ $value | humanizePercentage }} of the offers of {{ $labels.pod }} are never released.
            Decode is overloaded or cut off, or the router drops requests.

      - alert: KvferryPagesHeld
        expr: kvferry_pages_held{job="kvferry"} / (kvferry_pool_pages{job="kvferry"} > 0) > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Offers hold over 80% of an agent's pages.
          description: >-
            {{ $value | humanizePercentage }} of the pages of {{ $labels.pod }} wait for decode.
            Add decode workers, or shorten the lease.

      - alert: KvferryFellBack
        expr: kvferry_fallback_sessions{job="kvferry"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A faster transport failed.
          description: >-
            {{ $labels.pod }} reaches a peer over {{ $labels.transport }}, since a faster transport
            failed. Its log has the reason.

      - alert: KvferryCertificateExpiring
        expr: kvferry_certificate_expiry_timestamp_seconds{job="kvferry"} - time() < 7 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: An agent's certificate expires within a week.
          description: >-
            The certificate of {{ $labels.pod }} has {{ $value | humanizeDuration }} left.
            Renew it. The agent reads the new files without a restart.

      - alert: KvferrySlowPulls
        expr: >-
          histogram_quantile(0.99, sum by (job, namespace, transport, le) (
            rate(kvferry_pull_seconds_bucket{job="kvferry"}[5m]))) > 2.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of pulls take more than 2.5 seconds.
          description: >-
            Pulls over {{ $labels.transport }} are slow. If that is not the transport you expect,
            kvferry doctor says why. Otherwise look for a full link or a throttled CPU.
