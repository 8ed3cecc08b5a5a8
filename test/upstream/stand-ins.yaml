# Each entry names files of Berth's, and the functions of k8s.io/kubernetes that they stand in for or rely on.
- review: [internal/scheduler/search/search.go]
  upstream:
    pkg/scheduler/schedule_one.go:
    - Scheduler.schedulingAlgorithm
    - Scheduler.schedulePod
    - Scheduler.findNodesThatFitPod
    - Scheduler.evaluateNominatedNode
    - Scheduler.numFeasibleNodesToFind
- review: [internal/scheduler/search/filter.go]
  upstream:
    pkg/scheduler/schedule_one.go: [Scheduler.findNodesThatPassFilters]
    pkg/scheduler/framework/runtime/framework.go: [frameworkImpl.RunFilterPluginsWithNominatedPods, addGENominatedPods]
- review: [internal/scheduler/search/score.go]
  upstream:
    pkg/scheduler/schedule_one.go: [prioritizeNodes]
    pkg/scheduler/framework/runtime/framework.go: [frameworkImpl.RunScorePlugins, frameworkImpl.normalizeScores]
- review: [internal/scheduler/search/extenders.go]
  upstream:
    pkg/scheduler/schedule_one.go: [findNodesThatPassExtenders, prioritizeNodes]
# A batch reuses these plugins' results, so they must go on reading nothing but the node and the signature.
- review: [internal/scheduler/search/batch.go]
  upstream:
    pkg/scheduler/framework/runtime/framework.go: [frameworkImpl.SignPod, frameworkImpl.computeBatchablePlugins]
    # An entry holds while its node's generation does.
    pkg/scheduler/backend/cache/cache.go: [cacheImpl.UpdateSnapshot]
    pkg/scheduler/framework/plugins/nodename/node_name.go: [NodeName.SignPod, NodeName.Filter]
    pkg/scheduler/framework/plugins/nodeunschedulable/node_unschedulable.go: [NodeUnschedulable.SignPod, NodeUnschedulable.Filter]
    pkg/scheduler/framework/plugins/tainttoleration/taint_toleration.go: [TaintToleration.SignPod, TaintToleration.Filter, TaintToleration.Score]
    pkg/scheduler/framework/plugins/nodeaffinity/node_affinity.go: [NodeAffinity.SignPod, NodeAffinity.Filter, NodeAffinity.Score]
    pkg/scheduler/framework/plugins/nodeports/node_ports.go: [NodePorts.SignPod, NodePorts.Filter]
    pkg/scheduler/framework/plugins/noderesources/fit.go: [Fit.SignPod, Fit.Filter, fitsRequest, Fit.Score]
    pkg/scheduler/framework/plugins/noderesources/balanced_allocation.go: [BalancedAllocation.SignPod, BalancedAllocation.Score]
    pkg/scheduler/framework/plugins/nodedeclaredfeatures/nodedeclaredfeatures.go: [NodeDeclaredFeatures.SignPod, NodeDeclaredFeatures.Filter]
    pkg/scheduler/framework/plugins/imagelocality/image_locality.go: [ImageLocality.SignPod, ImageLocality.Score]
    pkg/scheduler/framework/plugins/volumebinding/volume_binding.go: [VolumeBinding.SignPod, VolumeBinding.Score]
    pkg/scheduler/framework/plugins/dynamicresources/dynamicresources.go: [DynamicResources.SignPod, DynamicResources.Score]
    pkg/scheduler/framework/plugins/volumerestrictions/volume_restrictions.go: [VolumeRestrictions.SignPod]
    pkg/scheduler/framework/plugins/volumezone/volume_zone.go: [VolumeZone.SignPod]
    pkg/scheduler/framework/plugins/nodevolumelimits/csi.go: [CSILimits.SignPod]
- review: [internal/scheduler/command.go]
  upstream:
    cmd/kube-scheduler/app/server.go: [NewSchedulerCommand, runCommand]
- review: [internal/scheduler/serve.go]
  upstream:
    cmd/kube-scheduler/app/server.go: [Run, buildHandlerChain, installMetricHandler, newEndpointsHandler]
- review: [internal/scheduler/setup.go]
  upstream:
    cmd/kube-scheduler/app/server.go: [Setup]
    cmd/kube-scheduler/app/options/options.go: [Options.ApplyTo, Options.Config, makeLeaderElectionConfig, createKubeConfig]
- review: [internal/scheduler/lease.go]
  upstream:
    cmd/kube-scheduler/app/server.go: [Run]
- review: [internal/scheduler/engine/engine.go]
  upstream:
    cmd/kube-scheduler/app/server.go: [Setup, Run]
    pkg/scheduler/scheduler.go: [New]
- review: [internal/scheduler/engine/binding.go]
  upstream:
    pkg/scheduler/schedule_one.go: [Scheduler.bindingCycle, Scheduler.handleBindingCycleError, Scheduler.bind]
    pkg/scheduler/framework/plugins/defaultbinder/default_binder.go: [DefaultBinder.Bind]
    pkg/registry/core/pod/storage/storage.go: [BindingREST.Create, BindingREST.setPodNodeAndMetadata, BindingREST.assignPod]
# The handler must be done with the queue when it asks for the APICacher.
- review: [internal/scheduler/engine/failure.go]
  upstream:
    pkg/scheduler/schedule_one.go: [Scheduler.handleSchedulingFailure]
- review: [internal/plugin/profile.go]
  upstream:
    pkg/scheduler/apis/config/v1/default_plugins.go: [applyFeatureGates, mergePluginSet]
    pkg/scheduler/framework/runtime/framework.go: [frameworkImpl.expandMultiPointPlugins]
- review: [internal/simulator]
  upstream:
    pkg/scheduler/scheduler.go: [New, newPodInformer]
    pkg/scheduler/eventhandlers.go: [addAllEventHandlers]
    pkg/scheduler/schedule_one.go: [Scheduler.schedulingCycle, Scheduler.schedulingAlgorithm, Scheduler.assumeAndReserve]
    pkg/scheduler/framework/runtime/framework.go: [frameworkImpl.RunPreFilterPlugins, frameworkImpl.RunFilterPlugins]
    pkg/scheduler/framework/preemption/preemption.go: [Evaluator.evaluate, Evaluator.findCandidates]
- review: [pkg/plugins/taintlift]
  upstream:
    pkg/scheduler/framework/plugins/tainttoleration/taint_toleration.go: [TaintToleration.PreFilter, TaintToleration.Filter, TaintToleration.EventsToRegister]
- review: [internal/scheduler/search/shortcut.go]
  upstream:
    pkg/scheduler/framework/runtime/framework.go: [frameworkImpl.RunPreFilterPlugins, frameworkImpl.SignPod, frameworkImpl.fillEnqueueExtensions]
- review: [internal/plugin/counts/affinity.go]
  upstream:
    pkg/scheduler/framework/plugins/interpodaffinity/plugin.go: [InterPodAffinity.mergeAffinityTermNamespacesIfNotEmpty]
    pkg/scheduler/framework/plugins/interpodaffinity/filtering.go:
    - InterPodAffinity.PreFilter
    - InterPodAffinity.Filter
    - InterPodAffinity.getExistingAntiAffinityCounts
    - InterPodAffinity.getIncomingAffinityAntiAffinityCounts
    - nodeTopologyMatchesAffinity
    - satisfiesSelfAffinityCheck
    - satisfyPodAntiAffinity
    - satisfyExistingPodsAntiAffinity
    pkg/scheduler/framework/plugins/interpodaffinity/scoring.go:
    - InterPodAffinity.processExistingPod
    - InterPodAffinity.PreScore
    - InterPodAffinity.Score
    - InterPodAffinity.NormalizeScore
- review: [internal/plugin/counts/spread.go, pkg/plugins/defaultspread]
  upstream:
    pkg/scheduler/framework/plugins/podtopologyspread/common.go:
    - PodTopologySpread.filterTopologySpreadConstraints
    - topologySpreadConstraint.matchNodeInclusionPolicies
    - countPodsMatchSelector
    pkg/scheduler/framework/plugins/podtopologyspread/filtering.go:
    - PodTopologySpread.calPreFilterState
    - PodTopologySpread.Filter
    - preFilterState.minMatchNum
    pkg/scheduler/framework/plugins/podtopologyspread/scoring.go:
    - PodTopologySpread.initPreScoreState
    - PodTopologySpread.PreScore
    - PodTopologySpread.Score
    - PodTopologySpread.NormalizeScore
    - topologyNormalizingWeight
    - scoreForCount
- review: [internal/simulator/admit]
  upstream:
    pkg/registry/core/pod/strategy.go:
    - podStrategy.PrepareForCreate
    - podStrategy.Validate
    - mutatePodAffinity
    - mutateTopologySpreadConstraints
    - applyLabelKeysToLabelSelector
- review: [internal/simulator/rollout]
  upstream:
    pkg/controller/deployment/rolling.go:
    - DeploymentController.rolloutRolling
    - DeploymentController.reconcileOldReplicaSets
    - DeploymentController.scaleDownOldReplicaSetsForRollingUpdate
    pkg/controller/deployment/util/deployment_util.go: [NewRSNewReplicas]
    pkg/controller/statefulset/stateful_set_control.go: [defaultStatefulSetControl.updateStatefulSet]
    pkg/controller/daemon/update.go: [DaemonSetsController.rollingUpdate]
- review: [internal/scheduler/engine/preemption.go]
  upstream:
    pkg/scheduler/framework/preemption/podgrouppreemption.go: [PodGroupEvaluator.Preempt, PodGroupEvaluator.isPreemptionAllowed]
    pkg/scheduler/framework/preemption/executor.go: [Executor.prepareCandidateAsync]
    pkg/scheduler/framework/preemption/types.go: [newDomainForWorkloadPreemption, getCrossNodesVictims]
    pkg/scheduler/backend/cache/snapshot.go: [Snapshot.StartMutations]
- review: [pkg/plugins/dedicatedpool/victims.go, pkg/plugins/dedicatedpool/evictions.go]
  upstream:
    pkg/scheduler/framework/plugins/defaultpreemption/default_preemption.go: [DefaultPreemption.SelectVictimsOnNode]
    pkg/scheduler/framework/preemption/preemption.go: [Evaluator.callExtenders]
- review: [internal/rules/budget.go]
  upstream:
    pkg/registry/core/pod/storage/eviction.go: [EvictionREST.Create, canIgnorePDB, EvictionREST.checkAndDecrement, EvictionREST.getPodDisruptionBudgets]
- review: [internal/guard/cgroup.go]
  upstream:
    pkg/kubelet/cm/cgroup_manager_linux.go: [CgroupName.ToSystemd]
    pkg/kubelet/cm/pod_container_manager_linux.go: [podContainerManagerImpl.GetPodContainerName]
