groups:
  - name: bulkhead
    rules:
      # Standbys export the age too. Theirs counts only while nobody leads and knows the reason.
      - alert: BulkheadNodeNotInitialized
        expr: |
          max by (class, reason) (
            bulkhead_oldest_tainted_node_age_seconds{class!="foreign"}
            unless (bulkhead_oldest_tainted_node_age_seconds{reason="Standby"} and on () bulkhead_leader == 1)
          ) > 300
        labels: { severity: critical }
        annotations:
          summary: A Node ({{ $labels.class }}, {{ $labels.reason }}) has waited {{ $value | humanizeDuration }} to be initialised.
          description: Run `bulkheadctl explain NODE`, or read the Node's Events.
      # Simulated, ignored and other clouds' Nodes are not counted.
      - alert: BulkheadForeignNodeNotInitialized
        expr: max by (reason) (bulkhead_unusable_provider_ids) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} Nodes stay tainted, because their providerIDs cannot be used."
          description: Their {{ $labels.reason }} Events give the cause and the fix.
      # A hybrid cluster may have only others' Nodes for a time.
      - alert: BulkheadAllNodesForeign
        expr: max by (reason) (bulkhead_all_nodes_foreign{reason!="Others"}) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No Node is Bulkhead's ({{ $labels.reason }}), so it does nothing.
          description: Check the provider's region and --node-selector. The leader's log has the cause, under "every Node is foreign".
      - alert: BulkheadNoLeader
        expr: max(bulkhead_leader) == 0 or absent(bulkhead_leader)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No controller is leading.
          description: Read /readyz of the controllers, and see who holds the Lease.
      - alert: BulkheadConnectionDown
        expr: bulkhead_connection_up == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Controller {{ $labels.instance }} cannot reach its {{ $labels.peer }}.
          description: Its log gives the cause. Each controller needs a provider on its own Node.
      - alert: BulkheadClusterInvisible
        expr: max(bulkhead_node_deletions_held{reason="no_cluster_instance"}) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The cloud shows no instance of this cluster, so no Node is being deleted.
          description: The account, region or policy is wrong. Run `bulkheadctl doctor`.
      # In a scale-down, each Node is Ready for up to a minute after its instance has gone.
      - alert: BulkheadReadyNodeWithoutInstance
        expr: max(bulkhead_node_deletions_held{reason="ready"}) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} Nodes are Ready, but their instances are terminated."
          description: A new machine with the same name may have taken the Node over. The InstanceTerminated Events give the fix.
      # A stopped instance may start again, so `stopped` raises nothing.
      - alert: BulkheadNodeHeld
        expr: max by (reason) (bulkhead_node_deletions_held{reason=~"finalizer|claimed_twice"}) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} Nodes cannot be deleted ({{ $labels.reason }})."
          description: Their Events name the finalizer, or the other Node with the same providerID.
      # A new controller may make its changes before it is first scraped.
      - alert: BulkheadAddressFamilyChanged
        expr: |
          count(
            increase(bulkhead_address_family_changes_total[1h]) > 0
            or (bulkhead_address_family_changes_total > 0 unless bulkhead_address_family_changes_total offset 1h)
          )
        labels: { severity: warning }
        annotations:
          summary: The first InternalIP of some Nodes has changed its IP family.
          description: Their AddressFamilyChanged Events give the old and new address. If that is not meant, correct the chart's ipFamily.
      - alert: BulkheadCloudFailing
        expr: max by (scope, action) (bulkhead_budget_breaker_open) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.action }} keeps failing, and only probes are sent."
          description: Run `bulkheadctl status`.
      - alert: BulkheadCloudDenied
        expr: sum by (scope, action) (rate(bulkhead_cloud_requests_total{result="denied"}[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The cloud refuses {{ $labels.action }}.
          description: Run `bulkheadctl doctor`.
      # One throttled request holds the gauge for a minute, and raises nothing.
      - alert: BulkheadCloudThrottling
        expr: max by (scope, action) (avg_over_time(bulkhead_budget_throttled[10m])) > 0.25
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The cloud keeps throttling {{ $labels.action }}.
          description: Other users of the account leave less than our share. Find them, or lower the share.
      - alert: BulkheadRouteTableFull
        expr: max(bulkhead_route_problems{problem="table_full"}) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} routes do not fit in a route table."
          description: Pods on those Nodes are unreachable. Raise the table's quota.
      - alert: BulkheadNodesUnrouted
        expr: max by (reason) (bulkhead_unrouted_nodes{reason=~"no_table|failed"}) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} Nodes have no route ({{ $labels.reason }}), so their Pods are unreachable."
          description: Their FailedToCreateRoute Events give the cause. Run `bulkheadctl explain NODE`.
      - alert: BulkheadRoutesNotConfigured
        expr: max(bulkhead_unrouted_nodes{reason="not_configured"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} Nodes have a pod CIDR that nothing is seen to route."
          description: Set --cluster-cidr (clusterCidr in the chart) or, if a CNI provides the network, --configure-cloud-routes=false.
      # Hundreds of Nodes that join together wait for minutes by design.
      - alert: BulkheadRoutesSlow
        expr: max(bulkhead_unrouted_nodes{reason="waiting"}) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Nodes have been waiting for their routes for half an hour.
          description: Run `bulkheadctl status`. Unless the cloud is throttling, raise the provider's --write-share.
      # A Node that replaces another may contest its CIDR until the old one is deleted. If a Node
      # has no network for it, BulkheadNodesUnrouted pages.
      - alert: BulkheadRouteRefused
        expr: max by (problem) (bulkhead_route_problems{problem=~"occupied|not_allowed|contested"}) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} pod CIDRs get no route ({{ $labels.problem }})."
          description: >-
            {{ if eq $labels.problem "occupied" }}A route that is not Bulkhead's holds the destination. Remove it.
            {{- else if eq $labels.problem "contested" }}Two Nodes have overlapping pod CIDRs. Delete one.
            {{- else }}The pod CIDR is outside --cluster-cidr, or the instance is of another network or cluster.
            {{- end }} The FailedToCreateRoute Events name the Nodes.
      - alert: BulkheadRoutesFailing
        expr: max(bulkhead_route_sync_failing) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Routes cannot be programmed.
          description: Run `bulkheadctl doctor`.
      - alert: BulkheadDrainStuck
        expr: max(bulkhead_node_drains{state="active"}) > 0 unless sum(increase(bulkhead_node_terminations_total[1h])) > 0
        for: 2h
        labels: { severity: warning }
        annotations:
          summary: Deleted Nodes have been draining for hours, and none has finished.
          description: Their Events name the Pods or volumes that they wait for.
      # A Service's own mistake raises this too, so it pages nobody.
      - alert: BulkheadLoadBalancerStuck
        expr: max by (reason) (bulkhead_load_balancers_stuck) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} Services' load balancers cannot be made, changed or deleted ({{ $labels.reason }})."
          description: Run `bulkheadctl doctor`, which names them, and then `bulkheadctl explain service/NAME`.
      - alert: BulkheadLoadBalancerBackendsStale
        expr: max(bulkhead_load_balancers_with_stale_backends) > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: The backends of {{ $value }} load balancers do not follow the Nodes.
          description: They lose capacity as Nodes are replaced. The Services' Warning Events give the cause.
      # The cloud allows few creations a minute, and can hold a deleted one's parts for ten minutes.
      - alert: BulkheadLoadBalancersSlow
        expr: max by (state) (bulkhead_load_balancers{state=~"pending|deleting"}) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Load balancers have been {{ $labels.state }} for an hour.
          description: Run `bulkheadctl doctor`, and `bulkheadctl status` for the budget.
      - alert: BulkheadServicesUnwatched
        expr: max(bulkhead_service_watch_failing) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The controller cannot list Services, so no load balancer is kept up.
          description: Its log gives the cause. It needs the right to list and watch Services.
