# For `make test-alerts`. Each case lists every alert that fires, so it also shows that the others don't.
rule_files: [../../../manifests/charts/berth/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a healthy leader, with a master that lends no CPU, a standby that is down and another job's troubles
    interval: 1m
    input_series:
      - {series: 'up{job="berth-scheduler", pod="a"}', values: 1+0x60}
      - {series: 'up{job="berth-scheduler", pod="b"}', values: 0+0x60}
      - {series: 'leader_election_master_status{job="berth-scheduler", pod="a"}', values: 1+0x60}
      - {series: 'leader_election_master_status{job="berth-scheduler", pod="b"}', values: 0+0x60}
      - {series: 'berth_dedicated_pools_readable{job="berth-scheduler", profile="berth"}', values: 1+0x60}
      - {series: 'berth_dedicated_pools_broken{job="berth-scheduler", profile="berth"}', values: 0+0x60}
      - {series: 'berth_nodes_out_of_pod_ips{job="berth-scheduler", profile="berth"}', values: 0+0x60}
      - {series: 'berth_control_plane_live_usage{job="berth-scheduler", profile="berth", node="m"}', values: 0+0x60}
      - {series: 'berth_control_plane_headroom_left_cpu_cores{job="berth-scheduler", profile="berth", node="m"}', values: 0+0x60}
      - {series: 'berth_control_plane_headroom_lent_cpu_cores{job="berth-scheduler", profile="berth", node="m"}', values: 0+0x60}
      - {series: 'berth_control_plane_headroom_left_memory_bytes{job="berth-scheduler", profile="berth", node="m"}', values: 11+0x60}
      - {series: 'berth_control_plane_headroom_lent_memory_bytes{job="berth-scheduler", profile="berth", node="m"}', values: 89+0x60}
      - {series: 'berth_placements_total{job="berth-scheduler", profile="berth", tier="shared"}', values: 0+9x60}
      - {series: 'berth_placements_total{job="berth-scheduler", profile="berth", tier="control-plane"}', values: 5+0x60}
      - {series: 'rest_client_requests_total{job="berth-scheduler", code="404"}', values: 0+9x60}
      - {series: 'scheduler_schedule_attempts_total{job="berth-scheduler", profile="berth", result="scheduled"}', values: 0+99x60}
      - {series: 'scheduler_schedule_attempts_total{job="berth-scheduler", profile="berth", result="error"}', values: 0+1x60}
      - {series: 'berth_controller_pools_readable{job="berth-controller"}', values: 1+0x60}
      - {series: 'berth_controller_pool_enforced{job="berth-controller", pool="search"}', values: 0+0x3 1+0x57}
      - {series: 'berth_rebalance_rounds_total{job="berth-controller", result="idle"}', values: 0+1x60}
      - {series: 'berth_rebalance_rounds_total{job="berth-controller", result="error"}', values: 0+0x10 1+0x50}
      - {series: 'berth_pool_spilled_pods{job="berth-scheduler", profile="berth", pool="search"}', values: 2+0x30 0+0x30}
      - {series: 'berth_control_plane_overflow_pods{job="berth-scheduler", profile="berth", node="m"}', values: 0+0x60}
      - {series: 'berth_control_plane_may_cap_memory{job="berth-scheduler", profile="berth", node="m"}', values: 1+0x60}
      - {series: 'scheduler_pending_pods{job="kube-scheduler", queue="unschedulable"}', values: 7+0x60}
    promql_expr_test:
      - {expr: 'count by (alertname) (ALERTS)', eval_time: 45m, exp_samples: []}

  - name: nothing to scrape
    interval: 1m
    input_series:
      - {series: 'up{job="berth-scheduler"}', values: 0+0x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples:
          - {labels: '{alertname="BerthSchedulerDown"}', value: 1}
          - {labels: '{alertname="BerthControllerDown"}', value: 1}

  - name: pods stay out of place after the alert for their placement has cleared
    interval: 1m
    input_series:
      - {series: 'up{job="berth-scheduler"}', values: 1+0x180}
      - {series: 'berth_controller_pools_readable{job="berth-controller"}', values: 1+0x180}
      - {series: 'berth_placements_total{job="berth-scheduler", profile="berth", tier="control-plane"}', values: 0+0x9 3+0x170}
      - {series: 'berth_control_plane_overflow_pods{job="berth-scheduler", profile="berth", node="m", pod="a"}', values: 0+0x9 3+0x120 0+0x50}
      - {series: 'berth_control_plane_overflow_pods{job="berth-scheduler", profile="berth", node="m", pod="b"}', values: 0+0x9 3+0x120 0+0x50}
      - {series: 'berth_pool_spilled_pods{job="berth-scheduler", profile="berth", pool="search"}', values: 0+0x9 3+0x120 0+0x50}
      - {series: 'berth_pool_spilled_pods{job="berth-scheduler", profile="other", pool="search"}', values: 0+0x9 3+0x120 0+0x50}
      - {series: 'berth_pool_spilled_pods{job="berth-scheduler", profile="berth", pool="gpu"}', values: 0+0x180}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{alertname="BerthOverflowingToControlPlane"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="BerthPodsStayOnControlPlane"}', value: 1}
          - {labels: '{alertname="BerthPodsStaySpilled"}', value: 1}
      - {expr: 'count by (alertname) (ALERTS)', eval_time: 150m, exp_samples: []}

  - name: everything else is wrong, and two replicas or two resources make one alert
    interval: 1m
    input_series:
      - {series: 'up{job="berth-scheduler"}', values: 1+0x60}
      - {series: 'leader_election_master_status{job="berth-scheduler"}', values: 0+0x60}
      - {series: 'berth_dedicated_pools_readable{job="berth-scheduler", profile="berth"}', values: 0+0x60}
      - {series: 'berth_dedicated_pools_broken{job="berth-scheduler", profile="berth"}', values: 1+0x60}
      - {series: 'berth_nodes_out_of_pod_ips{job="berth-scheduler", profile="berth", pod="a"}', values: 3+0x60}
      - {series: 'berth_nodes_out_of_pod_ips{job="berth-scheduler", profile="berth", pod="b"}', values: 3+0x60}
      - {series: 'berth_nodes_cni_out_of_pod_ips{job="berth-scheduler", profile="berth"}', values: 1+0x60}
      - {series: 'berth_control_plane_live_usage{job="berth-scheduler", profile="berth", node="m"}', values: 1+0x10 0+0x50}
      - {series: 'berth_control_plane_headroom_left_cpu_cores{job="berth-scheduler", profile="berth", node="m"}', values: 0+0x60}
      - {series: 'berth_control_plane_headroom_lent_cpu_cores{job="berth-scheduler", profile="berth", node="m"}', values: 3+0x60}
      - {series: 'berth_control_plane_headroom_left_memory_bytes{job="berth-scheduler", profile="berth", node="m"}', values: 9+0x60}
      - {series: 'berth_control_plane_headroom_lent_memory_bytes{job="berth-scheduler", profile="berth", node="m"}', values: 91+0x60}
      - {series: 'berth_control_plane_headroom_left_memory_bytes{job="berth-scheduler", profile="berth", node="n"}', values: 9+0x60}
      - {series: 'berth_control_plane_headroom_lent_memory_bytes{job="berth-scheduler", profile="berth", node="n"}', values: 91+0x60}
      - {series: 'berth_placements_total{job="berth-scheduler", profile="berth", tier="control-plane"}', values: 0+0x20 1+0x40}
      - {series: 'rest_client_requests_total{job="berth-scheduler", code="403"}', values: 0+1x60}
      - {series: 'scheduler_schedule_attempts_total{job="berth-scheduler", profile="berth", result="scheduled"}', values: 0+3x60}
      - {series: 'scheduler_schedule_attempts_total{job="berth-scheduler", profile="berth", result="error"}', values: 0+1x60}
      - {series: 'berth_controller_pools_readable{job="berth-controller"}', values: 0+0x60}
      - {series: 'berth_controller_pool_enforced{job="berth-controller", pool="search"}', values: 1+0x20 0+0x40}
      - {series: 'berth_controller_pool_enforced{job="berth-controller", pool="gpu"}', values: 1+0x60}
      - {series: 'berth_rebalance_rounds_total{job="berth-controller", result="idle"}', values: 4+0x60}
      - {series: 'berth_rebalance_rounds_total{job="berth-controller", result="error"}', values: 0+1x60}
      - {series: 'berth_control_plane_may_cap_memory{job="berth-scheduler", profile="berth", node="m"}', values: 0+0x60}
      - {series: 'scheduler_pending_pods{job="berth-scheduler", queue="unschedulable"}', values: 7+0x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples:
          - {labels: '{alertname="BerthNoLeader"}', value: 1}
          - {labels: '{alertname="BerthPoolsUnreadable"}', value: 1}
          - {labels: '{alertname="BerthPoolBroken"}', value: 1}
          - {labels: '{alertname="BerthRequestsForbidden"}', value: 1}
          - {labels: '{alertname="BerthSchedulingErrors"}', value: 1}
          - {labels: '{alertname="BerthPodsUnschedulable"}', value: 1}
          - {labels: '{alertname="BerthControlPlaneHeadroomLow"}', value: 2}
          - {labels: '{alertname="BerthOverflowingToControlPlane"}', value: 1}
          - {labels: '{alertname="BerthLiveUsageLost"}', value: 1}
          - {labels: '{alertname="BerthNodesOutOfPodIPs"}', value: 1}
          - {labels: '{alertname="BerthPodIPsLeaked"}', value: 1}
          - {labels: '{alertname="BerthControllerDown"}', value: 1}
          - {labels: '{alertname="BerthEnforcementLost"}', value: 1}
          - {labels: '{alertname="BerthRebalanceFailing"}', value: 1}
          - {labels: '{alertname="BerthGuestsUncapped"}', value: 1}
