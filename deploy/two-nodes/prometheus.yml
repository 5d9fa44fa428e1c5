global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - ../prometheus/alerts.yml
  - alerts.yml

scrape_configs:
  # Each node by its own address, never through a load balancer.
  - job_name: belfry
    basic_auth:
      username: prometheus
      password_file: /run/secrets/metrics-password
    static_configs:
      - targets: ["a:8161", "b:8161"]
