groups:
  - name: bulkhead
    rules:
      # Standbys export this too, so it also fires when nobody leads.
      - alert: BulkheadNodeNotInitialized
        expr: max by (class, reason) (bulkhead_oldest_tainted_node_age_seconds{class!="foreign"}) > 300
        labels: { severity: critical }
        annotations:
          summary: A Node ({{ $labels.class }}, {{ $labels.reason }}) has waited {{ $value | humanizeDuration }} to be initialised.
          description: Run `bulkheadctl explain NODE`, or read the Node's Events.
      # Simulated Nodes wait for ever by design, but so does a real one with a wrong providerID.
      - alert: BulkheadForeignNodeNotInitialized
        expr: max by (class, reason) (bulkhead_oldest_tainted_node_age_seconds{class="foreign"}) > 900
        labels: { severity: info }
        annotations:
          summary: A foreign Node ({{ $labels.reason }}) is still uninitialised.
          description: Bulkhead leaves it alone. If it is this cloud's, correct its providerID or labels.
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
      - alert: BulkheadCloudFailing
        expr: max by (action) (bulkhead_budget_breaker_open) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.action }} keeps failing, and only probes are sent."
          description: Run `bulkheadctl status`.
      - alert: BulkheadCloudDenied
        expr: sum by (action) (rate(bulkhead_cloud_requests_total{result="denied"}[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The cloud refuses {{ $labels.action }}.
          description: Run `bulkheadctl doctor`.
      - alert: BulkheadCloudThrottling
        expr: sum by (action) (rate(bulkhead_cloud_requests_total{result="throttled"}[5m])) > 0
        for: 15m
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
      - alert: BulkheadRoutesFailing
        expr: max(bulkhead_route_sync_failing) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Routes cannot be programmed.
          description: Run `bulkheadctl doctor`.
      - alert: BulkheadDrainStuck
        expr: max(bulkhead_node_drains{state="active"}) > 0 and sum(increase(bulkhead_node_terminations_total[1h])) == 0
        for: 2h
        labels: { severity: warning }
        annotations:
          summary: Deleted Nodes have been draining for hours, and none has finished.
          description: Their Events name the Pods or volumes that they wait for.
