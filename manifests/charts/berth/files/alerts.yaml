# A plain Prometheus rule file. It expects scrape jobs named berth-scheduler and berth-controller, as the chart's are.
# Every replica exports the gauges, so each rule folds them into one alert.
groups:
  - name: berth
    rules:
      - alert: BerthSchedulerDown
        expr: absent(up{job="berth-scheduler"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of berth-scheduler can be scraped.
          description: If none runs, pods that name berth stay Pending. Check the Deployment, then the scrape's token.
      - alert: BerthNoLeader
        expr: max(leader_election_master_status{job="berth-scheduler"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of berth-scheduler holds the lease.
          description: Pods that name berth stay Pending. The log says why the lease can't be taken.
      - alert: BerthPoolsUnreadable
        expr: min by (profile) (berth_dedicated_pools_readable{job="berth-scheduler"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Berth can't read DedicatedPool objects.
          description: Profile {{ $labels.profile }} holds its pods until it can. Check the scheduler's ClusterRole.
      - alert: BerthPoolBroken
        expr: max by (profile) (berth_dedicated_pools_broken{job="berth-scheduler"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A DedicatedPool can't be evaluated.
          description: Profile {{ $labels.profile }} can't evaluate {{ $value }} of the pools. Run kubectl berth pools.
      - alert: BerthRequestsForbidden
        expr: sum(rate(rest_client_requests_total{job="berth-scheduler", code=~"401|403"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The API server keeps refusing berth-scheduler.
          description: A right is missing, or an admission policy denies its writes. The log names the request.
      - alert: BerthSchedulingErrors
        expr: |
          sum by (profile) (rate(scheduler_schedule_attempts_total{job="berth-scheduler", result="error"}[5m]))
            / sum by (profile) (rate(scheduler_schedule_attempts_total{job="berth-scheduler"}[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Berth's attempts end in errors.
          description: '{{ $value | humanizePercentage }} of the attempts of profile {{ $labels.profile }} fail with an error. See the log.'
      - alert: BerthPodsUnschedulable
        # The range bridges a retry, during which a pod is in another queue.
        expr: max(max_over_time(scheduler_pending_pods{job="berth-scheduler", queue="unschedulable"}[2m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Pods have been waiting for a node.
          description: Berth finds no node for {{ $value }} of its pods. Run kubectl berth explain on one.
      - alert: BerthControlPlaneHeadroomLow
        expr: |
          min by (profile, node) (
            berth_control_plane_headroom_left_cpu_cores{job="berth-scheduler"}
              < berth_control_plane_headroom_lent_cpu_cores{job="berth-scheduler"} / 9
            or
            berth_control_plane_headroom_left_memory_bytes{job="berth-scheduler"}
              < berth_control_plane_headroom_lent_memory_bytes{job="berth-scheduler"} / 9
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A control-plane node has little left to lend.
          description: '{{ $labels.node }} has lent over 90% of the CPU or memory that it can. Add workers.'
      - alert: BerthOverflowingToControlPlane
        expr: sum by (profile) (increase(berth_placements_total{job="berth-scheduler", tier="control-plane"}[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: Pods are going to control-plane nodes.
          description: In the last hour, profile {{ $labels.profile }} had pods that fitted no worker.
      - alert: BerthPodsStayOnControlPlane
        expr: max by (node) (berth_control_plane_overflow_pods{job="berth-scheduler"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Pods that overflowed to a control-plane node are still there.
          description: '{{ $labels.node }} runs {{ $value }} of them. Add workers if need be, then run kubectl berth rebalance.'
      - alert: BerthPodsStaySpilled
        expr: max by (pool) (berth_pool_spilled_pods{job="berth-scheduler"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Members of a pool are still outside it.
          description: Pool {{ $labels.pool }} has {{ $value }} of its members elsewhere. Run kubectl berth rebalance.
      - alert: BerthGuestsUncapped
        expr: min by (node) (berth_control_plane_may_cap_memory{job="berth-scheduler"}) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A control-plane node has no Ready berth-guard.
          description: One leaking pod can stall the API server on {{ $labels.node }}. Run kubectl berth audit.
      - alert: BerthLiveUsageLost
        expr: |
          max by (profile, node) (berth_control_plane_live_usage{job="berth-scheduler"}) == 0
            and max by (profile, node) (max_over_time(berth_control_plane_live_usage{job="berth-scheduler"}[6h])) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Berth no longer sees a control-plane node's real usage.
          description: Only requests and limits guard {{ $labels.node }} now. Check metrics-server.
      - alert: BerthNodesOutOfPodIPs
        expr: max by (profile) (berth_nodes_out_of_pod_ips{job="berth-scheduler"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Nodes have no pod IP left.
          description: No address is left on {{ $value }} of the nodes, and other schedulers still send pods there. Run kubectl berth nodes.
      - alert: BerthPodIPsLeaked
        expr: max by (profile) (berth_nodes_cni_out_of_pod_ips{job="berth-scheduler"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A CNI has run out of pod IPs before its node is full.
          description: >-
            On {{ $value }} of the nodes, addresses have leaked or the subnet is used up. kubectl berth audit names them, and says how
            to clear a leak. With host-local, delete the files in /var/lib/cni/networks/ for addresses that no pod has.
      # The chart leaves out the rules below when it runs no controller.
      - alert: BerthControllerDown
        # Only the leader exports the gauge, so this also covers replicas that can't take the lease.
        expr: absent(berth_controller_pools_readable{job="berth-controller"} == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No replica of berth-controller is at work.
          description: It is down, has no leader or can't read the pools. Pools' taints, policies and status go stale, and no pod is rebalanced.
      - alert: BerthEnforcementLost
        expr: max by (pool) (berth_controller_pool_enforced{job="berth-controller"}) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: A pool that asks for enforcement does not have it.
          description: Other schedulers can put pods in pool {{ $labels.pool }}. Its Enforced condition says why.
      - alert: BerthRebalanceFailing
        expr: |
          sum(increase(berth_rebalance_rounds_total{job="berth-controller", result="error"}[1h])) > 0
            unless sum(increase(berth_rebalance_rounds_total{job="berth-controller", result=~"idle|planned"}[1h])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Every round of rebalancing in the last hour has failed.
          description: Pods are not being moved home. The controller's log says why.
