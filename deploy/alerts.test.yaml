# promtool test rules deploy/alerts.test.yaml
rule_files: [chart/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a healthy cluster raises nothing
    interval: 1m
    input_series:
      - { series: 'bulkhead_leader{instance="a"}', values: 1+0x200 }
      - { series: 'bulkhead_leader{instance="b"}', values: 0+0x200 }
      - { series: 'bulkhead_connection_up{peer="provider"}', values: 1+0x200 }
      - { series: 'bulkhead_oldest_tainted_node_age_seconds{class="joining"}', values: 20+0x200 }
      - { series: 'bulkhead_oldest_tainted_node_age_seconds{class="foreign",reason="Simulated"}', values: 0+60x200 }
      - { series: 'bulkhead_node_deletions_held{reason="grace"}', values: 1+0x200 }
      - { series: 'bulkhead_cloud_requests_total{result="ok"}', values: 0+9x200 }
      - { series: 'bulkhead_cloud_requests_total{result="throttled"}', values: 7+0x200 }
      - { series: 'bulkhead_node_drains{state="active"}', values: 1+0x200 }
      - { series: bulkhead_node_terminations_total, values: 0+1x200 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 3h, exp_samples: [] }

  - name: a stuck Node raises one alert, with the leader's reason or else the standby's
    interval: 1m
    input_series:
      - { series: 'bulkhead_leader{instance="a"}', values: 1+0x7 stale }
      - series: bulkhead_oldest_tainted_node_age_seconds{instance="a",class="joining",reason="InstanceNotFound"}
        values: 0+60x7 stale
      - series: bulkhead_oldest_tainted_node_age_seconds{instance="b",class="joining",reason="Standby"}
        values: 0+60x10
    alert_rule_test:
      - { alertname: BulkheadNodeNotInitialized, eval_time: 4m, exp_alerts: [] }
      - alertname: BulkheadNodeNotInitialized
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, class: joining, reason: InstanceNotFound }
            exp_annotations:
              summary: A Node (joining, InstanceNotFound) has waited 6m 0s to be initialised.
              description: Run `bulkheadctl explain NODE`, or read the Node's Events.
    promql_expr_test:
      - expr: count by (reason) (ALERTS{alertname="BulkheadNodeNotInitialized"})
        eval_time: 10m
        exp_samples: [{ labels: '{reason="Standby"}', value: 1 }]

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - { series: 'bulkhead_oldest_tainted_node_age_seconds{class="foreign",reason="ForeignProviderID"}', values: 0+60x200 }
      - { series: 'bulkhead_oldest_tainted_node_age_seconds{class="ours"}', values: 0+60x200 }
      - { series: 'bulkhead_connection_up{peer="provider"}', values: 0+0x200 }
      - { series: 'bulkhead_node_deletions_held{reason="no_cluster_instance"}', values: 3+0x200 }
      - { series: bulkhead_budget_breaker_open, values: 1+0x200 }
      - { series: 'bulkhead_cloud_requests_total{result="denied"}', values: 0+1x200 }
      - { series: 'bulkhead_cloud_requests_total{result="throttled"}', values: 0+1x200 }
      - { series: 'bulkhead_route_problems{problem="table_full"}', values: 1+0x200 }
      - { series: bulkhead_route_sync_failing, values: 1+0x200 }
      - { series: 'bulkhead_node_drains{state="active"}', values: 1+0x200 }
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 3h
        exp_samples: [{ labels: "{}", value: 11 }]
