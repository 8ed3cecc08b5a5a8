package kubectl

import "testing"

func TestMemoryCaps(t *testing.T) {
	closed := documents(master, node("name: w1", "unschedulable: true"))
	// waiting is a stored pod, which a rule that came later has not judged.
	waiting := func(status string) string {
		return object("v1", "Pod", "name: p, uid: p", "spec: "+podSpec("schedulerName: berth", requests("memory: 100Mi"))+
			", status: {phase: Pending, conditions: [{type: PodScheduled, status: 'False', message: '"+status+"'}]}")
	}
	guests := deployment(4, "schedulerName: berth", requests("memory: 1Gi"))
	resized := object("v1", "Pod", "name: grown", "spec: "+podSpec("nodeName: master, schedulerName: berth", "resources: {requests: {memory: 3Gi}, limits: {memory: 6Gi}}"))
	checkSituations(t, []situation{
		{name: "a cap that is allowed", fine: true, objects: []string{closed, waiting(""), quota("limits.memory: 356Mi", "")}, says: patterns{`fits on master`}},
		{name: "one that a quota refuses", objects: []string{closed, waiting(""), quota("limits.memory: 355Mi", "")},
			says: patterns{`refuses Berth's cap: ResourceQuota compute`, `Give each container a memory limit`}},
		{name: "one that a LimitRange refuses", objects: []string{closed, waiting(""),
			object("v1", "LimitRange", "name: l", "spec: {limits: [{type: Pod, max: {memory: 300Mi}}]}")}, says: patterns{`refuses Berth's cap: LimitRange l`}},
		{name: "a right that the scheduler found missing", says: patterns{`lacks the right to patch pods/resize`},
			objects: []string{closed, waiting("1 node(s) were control-plane nodes, which require a memory limit while Berth lacks the right to resize pods")}},
		{name: "each replica is charged its cap", objects: []string{closed, guests.String()},
			says: patterns{`needs 1.5Gi \(the cap for a pod with no memory limit\); 921Mi left`, `Give each container a memory limit\. That places all 4`}},
		{name: "so is each further one", command: "simulate --capacity", fine: true, objects: []string{closed, deployment(1, guests.spec, guests.container).String()},
			says: patterns{`deployment/web +2 +3 `}},
		{name: "a limit that was raised in place", command: "audit", objects: []string{workers(1), master, resized}, says: patterns{`OverHeadroom.*move default/grown to w1`}},
	})
}
