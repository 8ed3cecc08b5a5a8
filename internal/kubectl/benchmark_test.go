package kubectl

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

const (
	benchNode = `{"apiVersion":"v1","kind":"Node","metadata":{"name":"node-%[1]d","uid":"node-%[1]d","labels":{"kubernetes.io/hostname":"node-%[1]d",
"kubernetes.io/arch":"amd64","kubernetes.io/os":"linux","topology.kubernetes.io/zone":"zone-%[2]d"%[3]s}},"spec":{"podCIDR":"10.%[4]d.%[5]d.0/24","taints":[%[6]s]},
"status":{"allocatable":{"cpu":"16","memory":"64Gi","pods":"110"},"conditions":[{"type":"Ready","status":"True","reason":"KubeletReady"}],"nodeInfo":{"kubeletVersion":"v1.37.0"}}}`
	benchPod = `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"%[1]s","namespace":"team-%[2]d","uid":"%[1]s","labels":{"app":"app-%[2]d"}},
"spec":{"schedulerName":"berth",%[3]s,"containers":[{"name":"main","image":"registry.example/app:1.0","args":["--port=8080","--log=json"],
"env":[{"name":"MODE","value":"production"},{"name":"REGION","value":"north"}],"ports":[{"containerPort":8080}],"resources":{"requests":{"cpu":"%[4]dm","memory":"2Gi"}},
"readinessProbe":{"httpGet":{"path":"/ready","port":8080}},"volumeMounts":[{"name":"token","mountPath":"/var/run/secrets"}]}],
"volumes":[{"name":"token","projected":{"sources":[{"serviceAccountToken":{"path":"token"}},{"configMap":{"name":"kube-root-ca.crt"}}]}}],
"tolerations":[{"key":"node.kubernetes.io/not-ready","operator":"Exists","effect":"NoExecute","tolerationSeconds":300}]},"status":%[5]s}`
	benchRunning = `{"phase":"Running","conditions":[{"type":"PodScheduled","status":"True"},{"type":"Initialized","status":"True"},{"type":"Ready","status":"True"}],
"containerStatuses":[{"name":"main","ready":true,"image":"registry.example/app:1.0","state":{"running":{"startedAt":"2026-01-01T00:00:00Z"}}}]}`
)

// writeCluster writes a list with ten pods on each node, and ten Pending pods that each have a cause of their own.
func writeCluster(b *testing.B, nodes int) string {
	path := filepath.Join(b.TempDir(), "cluster.json")
	file, err := os.Create(path)
	if err != nil {
		b.Fatal(err)
	}
	out, random := bufio.NewWriter(file), rand.New(rand.NewPCG(1, 0))
	write := func(format string, args ...any) { _, _ = fmt.Fprintf(out, format, args...) } // Flush reports the error.
	write(`{"apiVersion":"v1","kind":"List","items":[{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"default"}}`)
	for n := range nodes {
		label, taint := "", ""
		if n < 3 {
			label, taint = `,"node-role.kubernetes.io/control-plane":""`, `{"key":"node-role.kubernetes.io/control-plane","effect":"NoSchedule"}`
		} else if n%10 == 0 {
			taint = fmt.Sprintf(`{"key":"dedicated","value":"pool-%d","effect":"NoSchedule"}`, random.IntN(5))
		}
		write(","+benchNode, n, n%3, label, n/256, n%256, taint)
		for p := range 10 {
			write(","+benchPod, fmt.Sprintf("pod-%d-%d", n, p), random.IntN(100), fmt.Sprintf(`"nodeName":"node-%d"`, n), 1000+random.IntN(500), benchRunning)
		}
	}
	causes := []string{
		`"priority":0`, `"priority":100`, `"nodeSelector":{"beta.kubernetes.io/arch":"amd64"}`, `"nodeSelector":{"disk":"ssd"}`,
		`"affinity":{"podAntiAffinity":{"requiredDuringSchedulingIgnoredDuringExecution":[{"topologyKey":"topology.kubernetes.io/zone","labelSelector":{}}]}}`,
	}
	for i := range 10 {
		write(","+benchPod, fmt.Sprint("pending-", i), i, causes[i%len(causes)], 7000+1000*i, `{"phase":"Pending"}`)
	}
	write("]}")
	if err := out.Flush(); err != nil {
		b.Fatal(err)
	}
	if err := file.Close(); err != nil {
		b.Fatal(err)
	}
	return path
}

// BenchmarkExplain runs the whole command. The sizes ascend, because the memory taken from the system never falls.
func BenchmarkExplain(b *testing.B) {
	for _, nodes := range []int{5, 1250, 2500, 5000} {
		b.Run(fmt.Sprint(nodes, "-nodes"), func(b *testing.B) {
			command := "explain -A -f " + writeCluster(b, nodes)
			for b.Loop() {
				if shown, code := run(b, command, ""); code != exitFindings || !strings.Contains(shown, "proved on a copy") {
					b.Fatalf("exit code %d:\n%s", code, shown)
				}
			}
			var memory runtime.MemStats
			runtime.ReadMemStats(&memory)
			b.ReportMetric(float64(memory.Sys)/(1<<20), "peak-MiB")
		})
	}
}

// BenchmarkSimulate places a Deployment that is far too large for its cluster, up to the most replicas that are allowed.
func BenchmarkSimulate(b *testing.B) {
	for _, replicas := range []int{15_000, 150_000} {
		b.Run(fmt.Sprint(replicas, "-replicas"), func(b *testing.B) {
			command := "simulate - -f " + writeCluster(b, 5)
			for b.Loop() {
				if shown, code := run(b, command, workloadOf("Deployment", "web", replicas, "10m", "schedulerName: berth")); code != exitFindings {
					b.Fatalf("exit code %d:\n%s", code, shown)
				}
			}
			var memory runtime.MemStats
			runtime.ReadMemStats(&memory)
			b.ReportMetric(float64(memory.Sys)/(1<<20), "peak-MiB")
		})
	}
}
