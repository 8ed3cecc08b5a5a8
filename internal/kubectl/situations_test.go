package kubectl

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

// situation is a saved cluster, and patterns for what a command must and must not say of it.
type situation struct {
	name    string
	objects []string
	// command is "explain -A" unless it is given, and exits with 1 unless fine is set.
	command     string
	fine        bool
	says, never []string
}

type patterns = []string

func checkSituations(t *testing.T, situations []situation) {
	for _, s := range situations {
		t.Run(s.name, func(t *testing.T) {
			if len(s.says) == 0 {
				t.Fatal("the case does not say what is right")
			}
			if s.command == "" {
				s.command = "explain -A"
			}
			got, code := run(t, s.command+" -f -", documents(s.objects...))
			t.Log("\n" + got)
			if (code == 0) != s.fine || code > 1 {
				t.Errorf("exit code %d", code)
			}
			for _, pattern := range s.says {
				if !regexp.MustCompile("(?s)" + pattern).MatchString(got) {
					t.Errorf("does not say %q", pattern)
				}
			}
			// No answer may lose a pod, or show a plugin's own words.
			for _, pattern := range append(s.never, `replace --force`, `delete pod`, `node\(s\)`, `the scheduler (refuses|can't judge) it`) {
				if found := regexp.MustCompile("(?s)" + pattern).FindString(got); found != "" {
					t.Errorf("says %q", found)
				}
			}
		})
	}
}

// These write objects in flow style. Each takes further fields as text.

func object(apiVersion, kind, metadata, rest string) string {
	return fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {%s}, %s}", apiVersion, kind, metadata, rest)
}

func workers(count int) string {
	var nodes []string
	for i := 1; i <= count; i++ {
		nodes = append(nodes, node(fmt.Sprint("name: w", i), ""))
	}
	return documents(nodes...)
}

func sized(metadata, spec, status string) string {
	return object("v1", "Node", metadata, "spec: {"+spec+"}, status: {"+status+"}")
}

func taint(key string) string { return "taints: [{key: " + key + ", effect: NoSchedule}]" }

func requests(list string) string { return "resources: {requests: {" + list + "}}" }

func podSpec(spec, container string) string {
	return fmt.Sprintf("{containers: [{name: main, image: app, %s}], %s}", container, spec)
}

// app is a workload. Its methods write the objects that a cluster would hold for it.
type app struct {
	kind, name string
	replicas   int
	// metadata and fields go in the workload, spec in its pods, and container in their one container.
	metadata, fields, spec, container string
}

func (a app) template(labels string) string {
	return fmt.Sprintf("template: {metadata: {labels: {app: %s, %s}}, spec: %s}", a.name, labels, podSpec(a.spec, a.container))
}

func (a app) String() string {
	replicas := fmt.Sprintf("replicas: %d, ", max(a.replicas, 1))
	if a.kind == "DaemonSet" {
		replicas = ""
	}
	return object("apps/v1", a.kind, "name: "+a.name+", "+a.metadata,
		fmt.Sprintf("spec: {%sselector: {matchLabels: {app: %s}}, %s, %s}", replicas, a.name, a.template(""), a.fields))
}

func controlledBy(kind, name string) string {
	return fmt.Sprintf("ownerReferences: [{apiVersion: apps/v1, kind: %s, name: %s, controller: true}]", kind, name)
}

// pods writes one pod on each node. A node of "" gives a Pending pod.
func (a app) pods(nodes ...string) string { return a.podsOf(a.kind, a.name, "", nodes) }

func (a app) podsOf(kind, controller, labels string, nodes []string) string {
	var pods []string
	for i, node := range nodes {
		phase := "Running, conditions: [{type: Ready, status: 'True'}]"
		if node == "" {
			phase = "Pending"
		}
		pods = append(pods, object("v1", "Pod", fmt.Sprintf("name: %s-%d, uid: %[1]s-%[2]d, %s, labels: {app: %s, %s}", controller, i, controlledBy(kind, controller), a.name, labels),
			fmt.Sprintf("spec: %s, status: {phase: %s}", podSpec(fmt.Sprintf("nodeName: %q, %s", node, a.spec), a.container), phase)))
	}
	return documents(pods...)
}

// revision writes one of a Deployment's ReplicaSets, with its pods. Any but "new" has an earlier template.
func (a app) revision(hash string, nodes ...string) string {
	name, label := a.name+"-"+hash, "pod-template-hash: "+hash
	template := a.template(label)
	if hash != "new" {
		template = strings.Replace(template, "image: app", "image: old", 1)
	}
	set := object("apps/v1", "ReplicaSet", "name: "+name+", "+controlledBy("Deployment", a.name),
		fmt.Sprintf("spec: {replicas: %d, selector: {matchLabels: {app: %s, %s}}, %s}", len(nodes), a.name, label, template))
	return documents(set, a.podsOf("ReplicaSet", name, label, nodes))
}

func deployment(replicas int, spec, container string) app {
	return app{kind: "Deployment", name: "web", replicas: replicas, spec: spec, container: container}
}

func web(spec, container string) string { return deployment(1, spec, container).String() }

func apart(name string) string {
	return "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: " + name + "}}}]}}"
}

func spreadOver(keys ...string) string {
	var constraints []string
	for _, key := range keys {
		constraints = append(constraints, "{maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}}, topologyKey: "+key+"}")
	}
	return "topologySpreadConstraints: [" + strings.Join(constraints, ", ") + "]"
}

func requiring(expression string) string {
	return "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [" + expression + "]}]}}}"
}

func namespace(labels string) string {
	return object("v1", "Namespace", "name: default, labels: {"+labels+"}", "")
}

func storageClass(name, provisioner, rest string) string {
	return object("storage.k8s.io/v1", "StorageClass", "name: "+name, "provisioner: "+provisioner+", "+rest)
}

func claimSpec(class, mode string) string {
	return fmt.Sprintf("spec: {storageClassName: %s, accessModes: [%s], resources: {requests: {storage: 1Gi}}}", class, mode)
}

func claim(metadata, class, mode string) string {
	return object("v1", "PersistentVolumeClaim", metadata, claimSpec(class, mode))
}

func mounts(claims ...string) string {
	var volumes []string
	for _, name := range claims {
		volumes = append(volumes, fmt.Sprintf("{name: %s, persistentVolumeClaim: {claimName: %[1]s}}", name))
	}
	return "volumes: [" + strings.Join(volumes, ", ") + "]"
}

func quota(hard, status string) string {
	return object("v1", "ResourceQuota", "name: compute", "spec: {hard: {"+hard+"}}, status: {"+status+"}")
}

func dedicatedPool(spec string) string {
	return object("berth.dev/v1alpha1", "DedicatedPool", "name: search", "spec: {nodeSelector: {matchLabels: {pool: search}}, "+spec+"}")
}

func hog(node, cpu string) string { return pod("name: hog-"+node, cpu, "nodeName: "+node) }

const (
	late       = "volumeBindingMode: WaitForFirstConsumer"
	hostPort   = "ports: [{containerPort: 80, hostPort: 80}]"
	privileged = "securityContext: {privileged: true}"
	everyone   = "members: [{namespaceSelector: {}}]"
	// observed is the header of a snapshot, in which what is missing does not exist.
	observed = `{apiVersion: v1, kind: ConfigMap, metadata: {name: berth-snapshot, namespace: berth-system},
  data: {snapshot.json: '{"taken": "2026-01-01T00:00:00Z", "observed": true}'}}`
)

var poolNode = node("name: search-1, labels: {pool: search}", "taints: [{key: dedicated, value: search, effect: NoSchedule}]")

func TestProvedFixesWork(t *testing.T) {
	big := deployment(6, "", requests("cpu: 2"))
	kept := deployment(3, apart("web"), "")
	quorum := app{kind: "StatefulSet", name: "db", replicas: 3, spec: apart("db")}
	stateful := app{kind: "StatefulSet", name: "db", replicas: 2, fields: "volumeClaimTemplates: [{metadata: {name: data}, " + claimSpec("fsat", "ReadWriteOnce") + "}]"}
	logs := app{kind: "DaemonSet", name: "logs", container: requests("cpu: 1500m")}
	checkSituations(t, []situation{
		{name: "a new template rolls every pod", objects: []string{workers(2), big.String(), big.revision("new", "w1", "w1", "w2", "w2", "", "")},
			says: patterns{`CPU request from 2 to 1300m; and set the update strategy to Recreate.*all 6 pods`}},
		{name: "old pods that keep the new ones out", objects: []string{workers(1), kept.String(), kept.revision("new", "w1", "", "")},
			says: patterns{`anti-affinity preferred, not required; and set the update strategy to Recreate`}},
		{name: "a StatefulSet's old pods do too", objects: []string{workers(1), quorum.String(), quorum.pods("w1", "")},
			says: patterns{`and evict its running pods too.*db-0/eviction`}},
		{name: "enough new nodes for all", objects: []string{workers(1), kept.String()}, says: patterns{`Add 2 nodes like w1\. That places both`}},
		{name: "a new node has the DaemonSets' pods", objects: []string{workers(1), logs.String(), logs.pods("w1"), web("", requests("cpu: 3"))},
			says:  patterns{`2500m beside its DaemonSet`, `1\. Lower the pod's CPU request from 3 to 2500m`},
			never: patterns{`Add a node`}},
		{name: "a new node has the volume limit", objects: []string{
			workers(1), object("storage.k8s.io/v1", "CSINode", "name: w1", "spec: {drivers: [{name: disk, nodeID: a, allocatable: {count: 1}}]}"),
			storageClass("disk", "disk", late), claim("name: a", "disk", "ReadWriteOnce"), claim("name: b", "disk", "ReadWriteOnce"), web(mounts("a", "b"), ""),
		}, says: patterns{`needs 2; the node can attach 1`, `waiting won't help`}, never: patterns{`Add a node`}},
		{name: "a new node has the address range", objects: []string{node("name: w1", "podCIDR: 10.0.0.0/31"), web("schedulerName: berth", "")},
			says:  patterns{`pod IPs: 0 in use of 0`, `No fix could be proved`},
			never: patterns{`Add a node`}},
		{name: "a new node has what ails them all", objects: []string{
			sized("name: w1", taint("node.kubernetes.io/not-ready"), "capacity: {cpu: 4}, conditions: [{type: Ready, status: 'False', message: cni plugin not initialized}]"), web("", ""),
		}, says: patterns{`Install a CNI`}, never: patterns{`Add a node`, `could later`}},
		{name: "but not what ails one", objects: []string{node("name: w1", taint("node.kubernetes.io/disk-pressure")), master, web("", "")},
			says: patterns{`Add a node like w1`}},
		{name: "a fix for some says so first", objects: []string{node("name: w1", "unschedulable: true"), kept.String()},
			says: patterns{`\d\. For only 1 of the 3 pods: uncordon w1`, `1\. Add 3 nodes`}},
		{name: "the same fix on each node", objects: []string{node("name: w1", "unschedulable: true"), node("name: w2", "unschedulable: true"), deployment(2, apart("web"), "").String()},
			says: patterns{`uncordon w1; and uncordon w2\. That places both`}},
		{name: "a shared claim is not given a disk", objects: []string{
			workers(1), storageClass("local-path", "rancher.io/local-path", late), claim("name: data", "nfs", "ReadWriteMany"), web(mounts("data"), ""),
		}, says: patterns{`shared file system`}, never: patterns{`Give claim`}},
		{name: "a fix that a LimitRange would refuse", objects: []string{
			workers(1), hog("w1", "3"), object("v1", "LimitRange", "name: l", "spec: {limits: [{type: Container, min: {cpu: 1500m}}]}"), web("", requests("cpu: 2")),
		}, says: patterns{`1\. Add a node like w1`},
			never: patterns{`Lower`}},
		{name: "a toleration that a pool would deny", objects: []string{poolNode, dedicatedPool("enforcement: Deny"), web("", "")}, says: patterns{`taint dedicated=search:NoSchedule is not tolerated`, `No fix could be proved`},
			never: patterns{`Tolerate`}},
		{name: "two ports with one number", objects: []string{
			workers(1), object("v1", "Pod", "name: other", "spec: "+podSpec("nodeName: w1", "ports: [{containerPort: 53, hostPort: 53}]")),
			web("", "ports: [{containerPort: 53, hostPort: 53}, {containerPort: 53, hostPort: 53, protocol: UDP}]"),
		}, says: patterns{`--type=json -p .*ports/0/hostPort.*ports/1/hostPort`}},
		{name: "a StatefulSet's claim template", objects: []string{workers(1), storageClass("fast", "disk", late), stateful.String()},
			says: patterns{`Give claim template data the class fast\. That places both.*--cascade=orphan`, `See the fixes for db-0`}},
		{name: "a pod from before its template was mended", objects: []string{
			workers(1), strings.TrimSuffix(app{kind: "StatefulSet", name: "db"}.String(), "}") + ", status: {updateRevision: b}}",
			app{name: "db", spec: "nodeSelector: {a: b}"}.podsOf("StatefulSet", "db", "controller-revision-hash: a", []string{""}),
		}, says: patterns{`1\. Evict the pod, which was made before`}, never: patterns{`kubectl patch`}},
		{name: "findings share the room", command: "audit", objects: []string{
			workers(1), poolNode, strings.ReplaceAll(poolNode, "search-1", "search-2"), dedicatedPool(""), hog("search-1", "3"), hog("search-2", "3"),
		}, says: patterns{`move default/hog-search-1 to w1`, `hog-search-2, which would be left Pending`}, never: patterns{`pod/hog-search-2`}},
	})
}

func TestAdviceDoesNoHarm(t *testing.T) {
	const toMasters = `nodeSelector: {node-role.kubernetes.io/control-plane: ""}`
	bareMaster := node(`name: master, labels: {node-role.kubernetes.io/control-plane: ""}`, "")
	stored := func(metadata, spec, container string) string {
		return object("v1", "Pod", "name: p, uid: p, labels: {app: web}, "+metadata, "spec: "+podSpec(spec, container)+", status: {phase: Pending}")
	}
	intruder := func(metadata, spec string) []string {
		return []string{workers(1), poolNode, dedicatedPool(""), object("v1", "Pod", "name: p, "+metadata, "spec: "+podSpec("nodeName: search-1, "+spec, ""))}
	}
	moves := patterns{`Have Berth move`, `schedulerName`, `eviction`}
	agent := app{kind: "DaemonSet", name: "agent"}
	balancer := app{kind: "DaemonSet", name: "svclb-shop", container: hostPort}
	full := documents(workers(1), hog("w1", "4"))
	checkSituations(t, []situation{
		{name: "a stored pod is saved and checked first", objects: []string{workers(1), stored("", `nodeSelector: {kubernetes.io/arch: x86_64},
  ephemeralContainers: [{name: debug, image: sh}], topologySpreadConstraints: [{maxSkew: 1, topologyKey: kubernetes.io/hostname,
  whenUnsatisfiable: ScheduleAnyway, matchLabelKeys: [app], labelSelector: {matchExpressions: [{key: app, operator: In, values: [web]}]}}]`, "")},
			says: patterns{`"ephemeralContainers":null.*"matchExpressions":null.* > pod.default.p.new.json && .*--dry-run=server.* && .*/eviction.* && kubectl create -f pod.default.p.new.json`}},
		{name: "a critical pod stays", command: "audit", fine: true, objects: intruder("", "priorityClassName: system-cluster-critical"), says: patterns{`No findings`},
			never: moves},
		{name: "a storage engine's pod stays", command: "audit", fine: true,
			objects: intruder("ownerReferences: [{apiVersion: longhorn.io/v1beta2, kind: InstanceManager, name: m, controller: true}]", ""), says: patterns{`No findings`},
			never: moves},
		{name: "a missing DaemonSet's pod stays", command: "audit", fine: true, objects: intruder(controlledBy("DaemonSet", "gone"), ""), says: patterns{`No findings`},
			never: moves},
		{name: "a pod that selects masters is reported, and stays", command: "audit", says: patterns{`UnsafeGuest`, `Leave default/p where it is`},
			objects: []string{workers(1), master, object("v1", "Pod", "name: p", "spec: "+podSpec("nodeName: master, "+toMasters, privileged))}, never: moves},
		{name: "no taint that a DaemonSet lacks", command: "audit", objects: []string{workers(1), bareMaster, agent.String(), agent.pods("master", "w1")},
			says: patterns{`Don't taint it yet.*patch daemonset/agent`}, never: patterns{`kubectl taint`}},
		{name: "no taint that a member lacks", command: "audit",
			objects: []string{workers(1), node("name: s, labels: {pool: search}", ""), dedicatedPool(everyone), hog("s", "1")}, says: patterns{`Don't taint it yet.*default/hog-s could not start there again`},
			never: patterns{`kubectl taint`}},
		{name: "no taint with nowhere else to go", command: "audit", objects: []string{full, bareMaster, hog("master", "1")},
			says: patterns{`no other node has room`}, never: patterns{`kubectl taint`}},
		{name: "a taint that harms no one", command: "audit", objects: []string{workers(1), bareMaster, hog("master", "1")}, says: patterns{`kubectl taint node master`}},
		{name: "a rule that keeps off masters", objects: []string{
			full, bareMaster, web(requiring("{key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}"), requests("cpu: 1")),
		}, says: patterns{`needs no label node-role`, `1\. Add a node like w1`},
			never: patterns{`[Dd]rop`}},
		{name: "a selector for workers", objects: []string{bareMaster, web(`nodeSelector: {node-role.kubernetes.io/worker: ""}`, "")}, says: patterns{`no node has that label`, `No fix could be proved`},
			never: patterns{`[Dd]rop|[Ll]abel master`}},
		{name: "a selector for masters", objects: []string{workers(1), master, web(toMasters, "")}, says: patterns{`Tolerate`}, never: patterns{`[Dd]rop`}},
		{name: "but not where there is none", objects: []string{workers(1), web(toMasters, "")}, says: patterns{`Drop`}},
		{name: "a load balancer's port", objects: []string{workers(1), object("v1", "Pod", "name: other", "spec: "+podSpec("nodeName: w1", hostPort)), balancer.String()},
			says: patterns{`Give the Service another port`}, never: patterns{`Drop hostPort|priorityClassName`}},
		{name: "a typo is not copied to a node", objects: []string{workers(1), node("name: fast, labels: {disk: nvme}", ""), web("nodeSelector: {disk: nmve}", "")},
			says: patterns{`1\. Select disk=nvme`}, never: patterns{`kubectl label`}},
		{name: "a master comes last", objects: []string{full, master, web("", requests("cpu: 1"))}, says: patterns{`1\. Add a node like w1`, `Tolerate node-role`}},
		{name: "even with a label to match", objects: []string{node("name: w1, labels: {disk: nvme}", "unschedulable: true"), master, web("nodeSelector: {disk: tape}", "")},
			says: patterns{`1\. Make 2 changes together: uncordon w1`}},
		{name: "a system pool comes last", objects: []string{full, node("name: system", taint("CriticalAddonsOnly")), web("", requests("cpu: 1"))},
			says: patterns{`1\. Add a node like w1`}},
		{name: "a GPU pool comes last", objects: []string{full, sized("name: a100", taint("sku"), "capacity: {cpu: 8, nvidia.com/gpu: 1}"), web("", requests("cpu: 1"))},
			says: patterns{`1\. Add a node like w1`}},
		{name: "the toleration where Berth is not running", objects: []string{observed, master, web("", "")}, says: patterns{`1\. Tolerate node-role`}},
		{name: "an operator's workload", objects: []string{workers(1), app{
			kind: "StatefulSet", name: "db", spec: "nodeSelector: {a: b}", metadata: "ownerReferences: [{apiVersion: example.com/v1, kind: Database, name: main, controller: true}]",
		}.String()}, says: patterns{`belongs to Database main, whose operator`}},
		{name: "an operator's pod", objects: []string{
			workers(1), stored("ownerReferences: [{apiVersion: example.com/v1, kind: Database, name: main, controller: true}]", "nodeSelector: {kubernetes.io/arch: x86_64}", ""),
		}, says: patterns{`the operator of Database main makes this pod`}, never: patterns{`kubectl (get|patch)`}},
		{name: "a Helm release", objects: []string{workers(1), app{kind: "Deployment", name: "web", spec: "nodeSelector: {a: b}", metadata: "labels: {app.kubernetes.io/managed-by: Helm}"}.String()},
			says: patterns{`managed by Helm`}},
	})
}

func TestPodsThatAreNeverCreated(t *testing.T) {
	const refused = `is never created`
	pair := deployment(2, "", requests("cpu: 1"))
	event := func(kind, name, message string) string {
		return object("v1", "Event", "name: e", fmt.Sprintf("reason: FailedCreate, involvedObject: {kind: %s, name: %s}, message: '%s'", kind, name, message))
	}
	cronJob := func(fields, cpu string) string {
		return object("batch/v1", "CronJob", "name: backup", fmt.Sprintf("spec: {schedule: '@daily', jobTemplate: {spec: {template: {spec: %s}}}, %s}",
			podSpec("restartPolicy: Never", requests("cpu: "+cpu)), fields))
	}
	limits := func(item string) string {
		return object("v1", "LimitRange", "name: sizes", "spec: {limits: [{type: Container, "+item+"}]}")
	}
	short := strings.Replace(pair.revision("new", "w1"), "replicas: 1", "replicas: 2", 1)
	checkSituations(t, []situation{
		{name: "a default limit below the request", objects: []string{workers(1), limits("default: {memory: 512Mi}"), web("", requests("memory: 1Gi"))},
			says: patterns{refused, `default memory limit of 512Mi`, `"limits":\{"memory":"1Gi"\}`}, never: patterns{`\bfits\b`}},
		{name: "above a LimitRange's maximum", objects: []string{workers(1), limits("max: {cpu: 1}"), web("", "resources: {limits: {cpu: 2}}")},
			says: patterns{`maximum cpu usage per Container is 1`, `within the LimitRange's bounds`}},
		{name: "a quota on what is not stated", objects: []string{workers(1), quota("limits.cpu: 4", ""), web("", "")}, says: patterns{`must specify limits.cpu`, `State the requests`}},
		{name: "a quota with room for some", objects: []string{workers(1), quota("pods: 2", ""), deployment(5, "", "").String()},
			says: patterns{`and 2 more like it.*` + refused, `Raise quota compute to pods: 5\. That places all 3`}},
		{name: "a quota that other pods have used", objects: []string{workers(1), quota("requests.cpu: 2", "used: {requests.cpu: 1500m}"), web("", requests("cpu: 1"))},
			says: patterns{`needs 1, with 500m left of 2`}},
		{name: "a stored workload that is short of pods", objects: []string{workers(1), quota("pods: 1", "used: {pods: 1}"), pair.String(), short},
			says: patterns{refused, `pods: 2\.`}},
		{name: "a quota with no room for the surge", objects: []string{
			workers(1), quota("pods: 2", ""), pair.String(), pair.revision("old", "w1", "w1"), strings.Replace(pair.revision("new"), "replicas: 0", "replicas: 1", 1),
		}, says: patterns{refused, `1\. Set maxUnavailable: 1`}},
		{name: "Pod Security", objects: []string{workers(1), namespace("pod-security.kubernetes.io/enforce: baseline"), web("", privileged)},
			says: patterns{refused, `baseline Pod Security Standard.*privileged`, `No fix`}},
		{name: "the restricted level", objects: []string{workers(1), namespace("pod-security.kubernetes.io/enforce: restricted"), web("", "")}, says: patterns{`"runAsNonRoot":true`}},
		{name: "a missing RuntimeClass", objects: []string{workers(1), object("node.k8s.io/v1", "RuntimeClass", "name: gvisor", "handler: runsc"), web("runtimeClassName: gvisro", "")},
			says: patterns{refused, `Use RuntimeClass gvisor`}},
		{name: "a RuntimeClass's selector", objects: []string{
			workers(1), object("node.k8s.io/v1", "RuntimeClass", "name: kata", "handler: kata, scheduling: {nodeSelector: {kata: 'yes'}}"), web("runtimeClassName: kata", ""),
		}, says: patterns{`that RuntimeClass kata adds`}, never: patterns{`Drop`}},
		{name: "a missing PriorityClass", objects: []string{workers(1), web("priorityClassName: high", "")}, says: patterns{refused, `PriorityClass high does not exist`}},
		{name: "a class that the files leave out", fine: true, objects: []string{
			workers(1), pod("name: p, uid: p", "1", "nodeName: w1, priorityClassName: high, priority: 5"), web("priorityClassName: high", ""),
		}, says: patterns{`fits on w1`}},
		{name: "an invalid pod", objects: []string{workers(1), web("", "resources: {requests: {cpu: 2}, limits: {cpu: 1}}")}, says: patterns{refused, `less than or equal to cpu limit`}},
		{name: "matchLabelKeys", fine: true, objects: []string{workers(1), hog("w1", "1"), web(`affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
  [{topologyKey: kubernetes.io/hostname, labelSelector: {}, matchLabelKeys: [app]}]}}`, "")}, says: patterns{`fits on w1`}},
		{name: "an event", command: "explain sts/db", objects: []string{
			workers(1), app{kind: "StatefulSet", name: "db"}.String(), event("StatefulSet", "db", `pods "db-0" is forbidden: serviceaccount "vault" not found`),
		}, says: patterns{refused, `create serviceaccount vault`}},
		{name: "a webhook's refusal of a ReplicaSet", objects: []string{workers(1), pair.String(), short, event("ReplicaSet", "web-new", `admission webhook "policy" denied the request`)},
			says: patterns{refused, `webhook "policy"`}},
		{name: "an event that is past", fine: true, objects: []string{workers(1), pair.String(), pair.revision("new", "w1", "w1"), event("ReplicaSet", "web-new", "denied")},
			says: patterns{`No pod is Pending`}},
		{name: "a namespace that opts in", fine: true, objects: []string{master, namespace("berth.dev/schedule: 'true'"), web("", "")}, says: patterns{`scheduler berth\) fits on master`}},
		{name: "a member's toleration", fine: true, objects: []string{poolNode, dedicatedPool("enforcement: Warn, " + everyone), web("", "")}, says: patterns{`fits on`}},
		{name: "an outsider's toleration", objects: []string{workers(1), poolNode, dedicatedPool("enforcement: Deny"), web("tolerations: [{operator: Exists}]", "")},
			says: patterns{refused, `enforcement: Deny`, `Drop the toleration`}},
		{name: "a CronJob", command: "explain cj/backup", objects: []string{workers(1), cronJob("", "5")}, says: patterns{`cronjob/backup`, `patch cronjob/backup .*"jobTemplate"`}},
		{name: "a suspended CronJob", fine: true, objects: []string{workers(1), cronJob("suspend: true", "5")}, says: patterns{`cronjob/backup has no pods: it is suspended`}},
		{name: "a DaemonSet with no node", fine: true, objects: []string{workers(1), app{kind: "DaemonSet", name: "logs", spec: "nodeSelector: {a: b}"}.String()},
			says: patterns{`daemonset/logs has no pods: no node matches`}},
	})
}

func TestCouldLaterIsTrue(t *testing.T) {
	const later = `could later`
	kept, edge, heavy := deployment(3, apart("web"), ""), deployment(1, "", hostPort), deployment(1, "", requests("cpu: 3"))
	eager := kept
	eager.fields = "strategy: {rollingUpdate: {maxUnavailable: 1}}"
	single := deployment(1, mounts("data"), "")
	logs := app{kind: "DaemonSet", name: "logs", container: requests("cpu: 1")}
	plugin := app{kind: "DaemonSet", name: "nvidia-device-plugin"}
	wantsGPU := func(name string) string { return web("", "resources: {limits: {"+name+": 1}}") }
	gpuNode := sized("name: g", "", "capacity: {cpu: 8, nvidia.com/gpu: 1}")
	deadlock := patterns{`is in a deadlock`, `1\. Set maxUnavailable: 1`}
	checkSituations(t, []situation{
		{name: "a rollout against anti-affinity", objects: []string{master, workers(3), kept.String(), kept.revision("old", "w1", "w2", "w3"), kept.revision("new", "")},
			says: deadlock, never: patterns{later, `berth|Tolerate`}},
		{name: "a rollout against a host port", objects: []string{workers(1), edge.String(), edge.revision("old", "w1"), edge.revision("new", "")}, says: deadlock},
		{name: "a rollout against its own size", objects: []string{workers(1), heavy.String(), heavy.revision("old", "w1"), heavy.revision("new", "")}, says: deadlock},
		{name: "a rollout against its own claim", objects: []string{
			workers(2), storageClass("disk", "disk", ""), claim("name: data", "disk", "ReadWriteOncePod"), single.String(), single.revision("old", "w1"), single.revision("new", ""),
		}, says: append(deadlock, `ReadWriteOncePod, and pod web-old-0 has it`)},
		{name: "a rollout that is under way", objects: []string{workers(3), eager.String(), eager.revision("old", "w1", "w2", "w3"), eager.revision("new", "")},
			says: patterns{`will once the rollout`}, never: patterns{`deadlock|Recreate`}},
		{name: "more replicas than nodes", objects: []string{workers(2), kept.String()}, says: patterns{`waiting won't help`, `Scale it down from 3 replicas to 2`}},
		{name: "more replicas than room", objects: []string{workers(1), deployment(2, "", requests("cpu: 3")).String()}, says: patterns{`waiting won't help`, `from 3 to 2\b`}},
		{name: "room later for only one", objects: []string{workers(1), node("name: w2", "unschedulable: true"), kept.String()}, says: patterns{`1 more pod at most, on w2`}},
		{name: "more replicas than a master lends", objects: []string{master, deployment(2, "schedulerName: berth", requests("cpu: 2")).String()}, says: patterns{`web-2 .*waiting won't help.*1500m left of the 3500m it lends`},
			never: patterns{later}},
		{name: "a Job's pods take turns", objects: []string{workers(1), object("batch/v1", "Job", "name: j",
			"spec: {parallelism: 3, template: {spec: "+podSpec("restartPolicy: Never", requests("cpu: 3"))+"}}")}, says: patterns{later}},
		{name: "another's pod may leave", objects: []string{workers(1), hog("w1", "3"), heavy.String()}, says: patterns{later}},
		{name: "affinity for a pod that is nowhere", objects: []string{workers(1), web(strings.Replace(apart("db"), "podAntiAffinity", "podAffinity", 1), "")},
			says: patterns{`no such pod anywhere`}, never: patterns{later}},
		{name: "start-up taints", objects: []string{
			node("name: a", taint("startup-taint.cluster-autoscaler.kubernetes.io/gpu")), node("name: b", taint("node.cilium.io/agent-not-ready")), web("", ""),
		}, says: patterns{later, `comes off by itself`}, never: patterns{`\d\. (Tolerate|Add)`}},
		{name: "a node that is being removed", objects: []string{node("name: a", taint("ToBeDeletedByClusterAutoscaler")), web("", "")}, says: patterns{`the autoscaler is removing the node`, `1\. Add a node like a`},
			never: patterns{later, `Tolerate`}},
		{name: "a spread that counts a master", objects: []string{master, workers(2), deployment(5, spreadOver("kubernetes.io/hostname"), "").String()},
			says: patterns{`counts master as empty`, `1\. Set nodeTaintsPolicy: Honor`}, never: patterns{later}},
		{name: "a spread with too few domains", objects: []string{workers(2), deployment(3, spreadOver("kubernetes.io/hostname, minDomains: 3"), "").String()},
			says: patterns{`1\. Drop minDomains`}, never: patterns{later}},
		{name: "only the broken spread is softened", objects: []string{workers(2), web(spreadOver("kubernetes.io/hostname", "topology.kubernetes.io/zone"), "")},
			says: patterns{`label node w1 topology.kubernetes.io/zone=`, `Constraints":\[\{"topologyKey":"topology.kubernetes.io/zone","whenUnsatisfiable":"ScheduleAnyway"\}\]`}},
		{name: "a DaemonSet on full nodes", objects: []string{workers(2), hog("w1", "4"), hog("w2", "4"), logs.String()},
			says: patterns{`and 1 more like it`, `1\. Set priorityClassName.*preempts default/hog-w1 and default/hog-w2`}},
		{name: "a DaemonSet that the files lack", objects: []string{workers(1), hog("w1", "4"), app{kind: "DaemonSet", name: "logs", container: requests("cpu: 1"),
			spec: strings.Replace(requiring("{key: metadata.name, operator: In, values: [w1]}"), "matchExpressions", "matchFields", 1)}.pods("")},
			says: patterns{`Set priorityClassName`, `DaemonSet logs makes this pod`}, never: patterns{`kubectl`}},
		{name: "100Mi of CPU", objects: []string{workers(1), master, web("schedulerName: berth", "resources: {limits: {cpu: 100Mi}}")},
			says: patterns{`"limits":\{"cpu":"100m"\}`}, never: patterns{`104857600`}},
		{name: "CPU and memory swapped", objects: []string{workers(1), web("", requests("cpu: 256Mi, memory: 100m"))}, says: patterns{`"cpu":"100m","memory":"256Mi"`}},
		{name: "512Gi of memory", objects: []string{workers(1), web("", requests("memory: 512Gi"))}, says: patterns{`"memory":"512Mi"`}},
		{name: "a near-miss resource", objects: []string{gpuNode, wantsGPU("nvidia.com/gpus")}, says: patterns{`1\. Request nvidia.com/gpu in place of`}},
		{name: "another vendor's is none", objects: []string{gpuNode, wantsGPU("amd.com/gpu")}, says: patterns{`amd.com/gpu: needs 1; the node has none`},
			never: patterns{`did you mean`}},
		{name: "a near-miss class", objects: []string{workers(1), storageClass("standard", "disk", ""), claim("name: data", "standrad", "ReadWriteOnce"), single.String()},
			says: patterns{`1\. Give claim data the class standard`}},
		{name: "a stale selected-node", objects: []string{
			workers(1), storageClass("disk", "disk", late), claim("name: data, annotations: {volume.kubernetes.io/selected-node: gone}", "disk", "ReadWriteOnce"), single.String(),
		}, says: patterns{`node gone, which is gone`, `annotate persistentvolumeclaim/data .*selected-node-`}},
		{name: "a device plugin kept off its node", objects: []string{workers(3), node("name: g", taint("gpu")), plugin.String(), wantsGPU("nvidia.com/gpu")},
			says: patterns{`g offers no nvidia.com/gpu.*does not tolerate its taint gpu:NoSchedule.*patch daemonset/nvidia-device-plugin`}},
		{name: "no device plugin", objects: []string{workers(1), wantsGPU("nvidia.com/gpu")}, says: patterns{`only once a device plugin runs`}},
		{name: "a taint that Berth does not lift", objects: []string{strings.Replace(master, "key: node-role.kubernetes.io/control-plane", "key: infra", 1), web("schedulerName: berth", "")},
			says: patterns{`liftTaints`}},
		{name: "an arg that closes the masters", command: "explain -A --config testdata/closed.yaml", objects: []string{master, web("schedulerName: berth", "")}, says: patterns{`use: Never`}},
		{name: "a baseline that leaves nothing", objects: []string{strings.Replace(master, "8Gi", "1Gi", 1), web("schedulerName: berth", requests("memory: 64Mi"))},
			says: patterns{`by maxUtilizationPercent, less 1Gi for the baseline arg`}},
		{name: "addresses that are reserved", command: "explain -A --config testdata/closed.yaml",
			objects: []string{node("name: w1", "podCIDR: 10.0.0.0/30"), web("schedulerName: berth", "")}, says: patterns{`less 1 for Berth's reserved arg`}},
		{name: "a missing claim is told once", objects: []string{
			workers(1), object("storage.k8s.io/v1", "CSINode", "name: w1", "spec: {drivers: [{name: disk, nodeID: a, allocatable: {count: 1}}]}"), single.String(),
		}, says: patterns{`claim data does not exist`}},
		{name: "a missing DeviceClass", objects: []string{
			strings.Replace(devices, "deviceClassName: gpu", "deviceClassName: gpus", 1), worker, web("resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}]", ""),
		}, says: patterns{`DeviceClass gpus, which does not exist; did you mean gpu\?`}},
		{name: "a node with no address does not fit", objects: []string{node("name: w1", "podCIDR: 10.0.0.0/31"), web("", "")}, says: patterns{`would be sent to w1`}, never: patterns{`\bfits\b`}},
	})
}
