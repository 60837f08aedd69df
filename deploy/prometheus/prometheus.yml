# An example. Each node needs `metrics = "0.0.0.0:9755"`, or its management address, in its rankwatch.toml.
rule_files:
  - rankwatch.rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  - job_name: rankwatch # the rules know the daemons by this name
    scrape_interval: 1m # at most; Alertmanager's `group_wait` counts on it
    static_configs:
      - targets: ["n001:9755", "n002:9755"]
    relabel_configs:
      # Notifications name a node by its `instance`.
      - source_labels: [__address__]
        regex: '(.+):\d+'
        target_label: instance
