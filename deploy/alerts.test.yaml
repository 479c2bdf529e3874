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
      - { series: 'bulkhead_node_deletions_held{reason="stopped"}', values: 1+0x200 }
      - { series: 'bulkhead_unrouted_nodes{reason="failed"}', values: 0+0x200 }
      - { series: bulkhead_address_family_changes_total, values: 0+0x200 }
      - { series: 'bulkhead_cloud_requests_total{result="ok"}', values: 0+9x200 }
      - { series: 'bulkhead_oldest_tainted_node_age_seconds{class="foreign",reason="ForeignProviderID"}', values: 0+60x200 }
      - { series: 'bulkhead_unusable_provider_ids{reason="ForeignProviderID"}', values: 0+0x200 }
      - { series: 'bulkhead_all_nodes_foreign{reason="Others"}', values: 1+0x200 }
      - { series: bulkhead_budget_throttled, values: 0+0x200 }
      - { series: 'bulkhead_route_problems{problem="target_down"}', values: 1+0x200 }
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

  - name: throttling raises its alert if it lasts or keeps coming back
    interval: 1m
    input_series:
      - { series: 'bulkhead_budget_throttled{action="Lasting"}', values: 0x9 1x9 }
      - { series: 'bulkhead_budget_throttled{action="OnAndOff"}', values: 0x9 1 0 1 0 1 0 1 0 1 0 }
      - { series: 'bulkhead_budget_throttled{action="Once"}', values: 0x9 1 1 0x7 }
      - { series: 'bulkhead_budget_throttled{action="AtTheStart"}', values: 1 0x18 }
    promql_expr_test:
      - { expr: 'ALERTS{alertname="BulkheadCloudThrottling",alertstate="firing"}', eval_time: 5m, exp_samples: [] }
      - expr: count by (action) (ALERTS{alertname="BulkheadCloudThrottling",alertstate="firing"})
        eval_time: 19m
        exp_samples: [{ labels: '{action="Lasting"}', value: 1 }, { labels: '{action="OnAndOff"}', value: 1 }]

  - name: a wrong region raises each alert once, however many replicas see it
    interval: 1m
    input_series:
      - { series: 'bulkhead_unusable_provider_ids{instance="a",reason="ForeignProviderID"}', values: 2x9 }
      - { series: 'bulkhead_unusable_provider_ids{instance="b",reason="ForeignProviderID"}', values: 2x9 }
      - { series: 'bulkhead_all_nodes_foreign{instance="a",reason="ForeignProviderID"}', values: 1x9 }
      - { series: 'bulkhead_all_nodes_foreign{instance="b",reason="ForeignProviderID"}', values: 1x9 }
    alert_rule_test:
      - { alertname: BulkheadForeignNodeNotInitialized, eval_time: 4m, exp_alerts: [] }
      - alertname: BulkheadForeignNodeNotInitialized
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, reason: ForeignProviderID }
            exp_annotations:
              summary: 2 Nodes stay tainted, because their providerIDs cannot be used.
              description: Their ForeignProviderID Events give the cause and the fix.
      - alertname: BulkheadAllNodesForeign
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, reason: ForeignProviderID }
            exp_annotations:
              summary: No Node is Bulkhead's (ForeignProviderID), so it does nothing.
              description: Check the provider's region and --node-selector. The leader's log has the cause, under "every Node is foreign".

  - name: each refusal of a route has its own advice
    interval: 1m
    input_series:
      - { series: 'bulkhead_route_problems{problem="occupied"}', values: 2x10 }
      - { series: 'bulkhead_route_problems{problem="contested"}', values: 3x10 }
      - { series: 'bulkhead_route_problems{problem="not_allowed"}', values: 4x10 }
    alert_rule_test:
      - { alertname: BulkheadRouteRefused, eval_time: 9m, exp_alerts: [] }
      - alertname: BulkheadRouteRefused
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, problem: occupied }
            exp_annotations:
              summary: 2 pod CIDRs get no route (occupied).
              description: A route that is not Bulkhead's holds the destination. Remove it. The FailedToCreateRoute Events name the Nodes.
          - exp_labels: { severity: warning, problem: contested }
            exp_annotations:
              summary: 3 pod CIDRs get no route (contested).
              description: Two Nodes have overlapping pod CIDRs. Delete one. The FailedToCreateRoute Events name the Nodes.
          - exp_labels: { severity: warning, problem: not_allowed }
            exp_annotations:
              summary: 4 pod CIDRs get no route (not_allowed).
              description: The pod CIDR is outside --cluster-cidr, or the instance is of another network or cluster. The FailedToCreateRoute Events name the Nodes.

  - name: a missing route pages, unless it is on its way or routes were never configured
    interval: 1m
    input_series:
      - { series: 'bulkhead_unrouted_nodes{reason="no_table"}', values: 1x30 }
      - { series: 'bulkhead_unrouted_nodes{reason="failed"}', values: 1x30 }
      - { series: 'bulkhead_unrouted_nodes{reason="not_configured"}', values: 1x30 }
      - { series: 'bulkhead_unrouted_nodes{reason="waiting"}', values: 1x30 }
    promql_expr_test:
      - expr: count by (reason, severity) (ALERTS{alertname=~".*[Rr]oute.*",alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - { labels: '{reason="no_table",severity="critical"}', value: 1 }
          - { labels: '{reason="failed",severity="critical"}', value: 1 }
      - expr: count by (alertname, severity) (ALERTS{alertname=~".*[Rr]oute.*",alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="BulkheadNodesUnrouted",severity="critical"}', value: 2 }
          - { labels: '{alertname="BulkheadRoutesNotConfigured",severity="warning"}', value: 1 }
          - { labels: '{alertname="BulkheadRoutesSlow",severity="warning"}', value: 1 }

  - name: a Ready Node without its instance raises an alert, but not in a scale-down
    interval: 1m
    input_series:
      - { series: 'bulkhead_node_deletions_held{reason="ready"}', values: 5x8 0 2x10 }
    alert_rule_test:
      - { alertname: BulkheadReadyNodeWithoutInstance, eval_time: 8m, exp_alerts: [] }
      - alertname: BulkheadReadyNodeWithoutInstance
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: 2 Nodes are Ready, but their instances are terminated.
              description: A new machine with the same name may have taken the Node over. The InstanceTerminated Events give the fix.

  - name: a change of IP family is told for an hour, even if it came before the first scrape
    interval: 1m
    input_series:
      - { series: bulkhead_address_family_changes_total, values: 3x89 4x90 }
    promql_expr_test:
      - { expr: &family 'count(ALERTS{alertname="BulkheadAddressFamilyChanged"})', eval_time: 1m, exp_samples: [{ value: 1 }] }
      - { expr: *family, eval_time: 80m, exp_samples: [] }
      - { expr: *family, eval_time: 91m, exp_samples: [{ value: 1 }] }
      - { expr: *family, eval_time: 160m, exp_samples: [] }

  - name: a load balancer's trouble is told once it lasts, whatever a standby reports
    interval: 1m
    input_series:
      - { series: 'bulkhead_load_balancers_stuck{pod="leader",reason="Quota"}', values: 2x90 }
      - { series: 'bulkhead_load_balancers_stuck{pod="standby",reason="Quota"}', values: 0x90 }
      - { series: 'bulkhead_load_balancers_stuck{pod="leader",reason="Cloud"}', values: 1x9 0x80 }
      - { series: bulkhead_load_balancers_with_stale_backends, values: 1x4 0x24 3x60 }
      - { series: 'bulkhead_load_balancers{state="ready"}', values: 9x90 }
      - { series: 'bulkhead_load_balancers{state="pending"}', values: 5x19 0x70 }
      - { series: 'bulkhead_load_balancers{state="deleting"}', values: 1x90 }
      - { series: bulkhead_service_watch_failing, values: 1x2 0x66 1x20 }
    promql_expr_test:
      - expr: &balancers 'count by (alertname, reason, state) (ALERTS{alertstate="firing",alertname=~".*(LoadBalancer|Services).*"})'
        eval_time: 12m
        exp_samples: []
      - expr: *balancers
        eval_time: 80m
        exp_samples:
          - { labels: '{alertname="BulkheadLoadBalancerStuck",reason="Quota"}', value: 1 }
          - { labels: '{alertname="BulkheadLoadBalancerBackendsStale"}', value: 1 }
          - { labels: '{alertname="BulkheadLoadBalancersSlow",state="deleting"}', value: 1 }
          - { labels: '{alertname="BulkheadServicesUnwatched"}', value: 1 }
    alert_rule_test:
      - alertname: BulkheadLoadBalancerStuck
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, reason: Quota }
            exp_annotations:
              summary: 2 Services' load balancers cannot be made, changed or deleted (Quota).
              description: Run `bulkheadctl doctor`, which names them, and then `bulkheadctl explain service/NAME`.

  - name: each other fault raises its alert
    interval: 1m
    input_series:
      - { series: 'bulkhead_unusable_provider_ids{reason="OversizedProviderID"}', values: 1+0x200 }
      - { series: 'bulkhead_all_nodes_foreign{reason="OutsideSelector"}', values: 1+0x200 }
      - { series: 'bulkhead_route_problems{problem="occupied"}', values: 1+0x200 }
      - { series: 'bulkhead_oldest_tainted_node_age_seconds{class="ours"}', values: 0+60x200 }
      - { series: 'bulkhead_connection_up{peer="provider"}', values: 0+0x200 }
      - { series: 'bulkhead_node_deletions_held{reason="no_cluster_instance"}', values: 3+0x200 }
      - { series: bulkhead_budget_breaker_open, values: 1+0x200 }
      - { series: 'bulkhead_cloud_requests_total{result="denied"}', values: 0+1x200 }
      - { series: bulkhead_budget_throttled, values: 1+0x200 }
      - { series: 'bulkhead_route_problems{problem="table_full"}', values: 1+0x200 }
      - { series: bulkhead_route_sync_failing, values: 1+0x200 }
      - { series: 'bulkhead_node_deletions_held{reason="finalizer"}', values: 1+0x200 }
      - { series: 'bulkhead_node_drains{state="active"}', values: 1+0x200 }
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 3h
        exp_samples: [{ labels: "{}", value: 14 }]
