# promtool test rules deploy/two-nodes/alerts.test.yml
# Series have a value a minute. Each alert is seen first quiet and then firing.
rule_files: [alerts.yml]

tests:
  - name: A failover is no outage, and another broker's node is no help
    interval: 1m
    input_series:
      - { series: 'belfry_node_info{instance="a",node="a",store="postgres",store_name="orders"}', values: 1x8 }
      - { series: 'belfry_node_info{instance="b",node="b",store="postgres",store_name="orders"}', values: 1x8 }
      - { series: 'belfry_node_info{instance="c",node="c",store="postgres",store_name="mail"}', values: 1x8 }
      - { series: 'belfry_role{instance="a",role="active"}', values: 1 1 0 0 0 0 0 0 0 }
      - { series: 'belfry_role{instance="b",role="active"}', values: 0 0 0 1 1 0 0 0 0 }
      - { series: 'belfry_role{instance="c",role="active"}', values: 1x8 }
    alert_rule_test:
      - { alertname: BelfryNoActiveNode, eval_time: 2m }
      - { alertname: BelfryNoActiveNode, eval_time: 4m }
      - alertname: BelfryNoActiveNode
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical, store_name: orders }
            exp_annotations: { summary: "No node serves orders; check the database and its synchronous replica" }

  - name: The standby is gone, and a broker on RocksDB needs none
    interval: 1m
    input_series:
      - { series: 'belfry_node_info{instance="a",node="a",store="postgres",store_name="orders"}', values: 1x30 }
      - { series: 'belfry_node_info{instance="b",node="b",store="postgres",store_name="orders"}', values: 1x11 stale }
      - { series: 'belfry_node_info{instance="c",node="c",store="rocksdb",store_name=""}', values: 1x30 }
      - { series: 'belfry_role{instance="a",role="standby"}', values: 0x30 }
      - { series: 'belfry_role{instance="b",role="standby"}', values: 1x11 stale }
      - { series: 'belfry_role{instance="c",role="standby"}', values: 0x30 }
    alert_rule_test:
      - { alertname: BelfryNoStandby, eval_time: 20m }
      - alertname: BelfryNoStandby
        eval_time: 23m
        exp_alerts:
          - exp_labels: { severity: warning, store_name: orders }
            exp_annotations: { summary: "No node could take over orders" }

  - name: One lost lease is enough
    interval: 1m
    input_series:
      - { series: 'belfry_lease_losses_total{instance="a"}', values: 0 0 0 1 1 }
    alert_rule_test:
      - { alertname: BelfryLeaseLost, eval_time: 2m }
      - alertname: BelfryLeaseLost
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "A node lost its lease; it was paused, or the database was slow or away" }

  - name: A lease is lost before the first scrape
    interval: 1m
    input_series:
      - { series: 'belfry_lease_losses_total{instance="a"}', values: 1x15 }
    alert_rule_test:
      - alertname: BelfryLeaseLost
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "A node lost its lease; it was paused, or the database was slow or away" }
      - { alertname: BelfryLeaseLost, eval_time: 11m }
