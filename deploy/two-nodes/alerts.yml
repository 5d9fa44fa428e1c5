# For nodes on PostgreSQL, beside ../prometheus/alerts.yml. Nodes with one `store_name` count as one broker.
groups:
  - name: belfry-failover
    rules:
      - alert: BelfryNoActiveNode
        expr: >-
          sum by (store_name) (
            belfry_role{role="active"} * on (instance) group_left (store_name) belfry_node_info{store="postgres"}
          ) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No node serves {{ $labels.store_name }}; check the database and its synchronous replica
      - alert: BelfryNoStandby
        expr: >-
          sum by (store_name) (
            belfry_role{role="standby"} * on (instance) group_left (store_name) belfry_node_info{store="postgres"}
          ) == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: No node could take over {{ $labels.store_name }}
      - alert: BelfryLeaseLost
        # increase() misses what a new series, or a new process, counted before its first scrape.
        expr: >-
          increase(belfry_lease_losses_total[10m]) > 0
          or belfry_lease_losses_total > 0 unless belfry_lease_losses_total offset 10m
          or belfry_lease_losses_total > 0 and on (instance) time() - process_start_time_seconds < 600
        labels: { severity: warning }
        annotations:
          summary: A node lost its lease; it was paused, or the database was slow or away
