# It works as it is once the two receivers are yours. To add it to a config that you have, copy the route that matches
# `Rankwatch.*`, the inhibit rules and the receivers.
route:
  receiver: rankwatch-notice
  routes:
    - matchers: ['alertname =~ "Rankwatch.*"']
      receiver: rankwatch-notice
      group_by: [cluster, alertname]
      # Longer than a scrape interval and two evaluations, so that every node has been heard.
      group_wait: 3m
      # No longer than the rules remember a fault, or one could come and go between two notifications.
      group_interval: 30m
      repeat_interval: 24h
      routes:
        - matchers: ['severity = "page"']
          receiver: rankwatch-page
          group_by: [cluster, job_id]
          # Shorter than the wait above, so that a fault that grows into a page is told only as a page.
          group_wait: 100s
        - matchers: ['alertname =~ "RankwatchFault|RankwatchJobHitOnSeveralNodes"']
          group_by: [cluster, job_id]

inhibit_rules:
  - source_matchers: ['alertname = "RankwatchFault"', 'severity = "page"']
    target_matchers: ['alertname = "RankwatchFault"', 'severity = "info"']
    equal: [cluster, job_id]
  - source_matchers: ['alertname = "RankwatchFault"']
    target_matchers: ['alertname = "RankwatchRepeatedFaults"']
    equal: [cluster, instance, job_id]

# A fault is over long before its alert resolves, so that is not worth a message.
receivers:
  - name: rankwatch-page
    webhook_configs:
      - url: http://127.0.0.1:5001/page
        send_resolved: false
  - name: rankwatch-notice
    webhook_configs:
      - url: http://127.0.0.1:5001/notice
        send_resolved: false
