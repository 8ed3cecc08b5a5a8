package audit

import (
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/admission"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
)

func TestOptIn(t *testing.T) {
	type objects = []cluster.Object
	policy, binding := admission.OptIn().Definition, admission.OptIn().Bindings[0]
	all := metav1.ObjectMeta{Name: admission.OptInAllName}
	stockPod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}, Spec: v1.PodSpec{SchedulerName: v1.DefaultSchedulerName}}
	for name, test := range map[string]struct {
		value, version, profile string
		files, hidden           bool
		objects                 objects
		want                    string
	}{
		"it works":                 {value: "true", objects: objects{policy, binding, stockPod}},
		"opted out":                {value: "false"},
		"another value":            {value: "yes", objects: objects{policy, binding}, want: `its value is "yes"`},
		"no policy":                {value: "true", objects: objects{binding}, want: "berth-schedule or its binding is missing"},
		"no binding":               {value: "true", objects: objects{policy}, want: "berth-schedule or its binding is missing"},
		"an old server":            {value: "true", version: "v1.35.4", want: "Kubernetes 1.36, where this cluster has v1.35.4"},
		"no such profile":          {value: "true", profile: "other", objects: objects{policy, binding}, want: "no profile named berth"},
		"the only scheduler":       {value: "true", profile: v1.DefaultSchedulerName},
		"policies that are hidden": {value: "true", hidden: true},
		"files":                    {value: "true", files: true},
		"files with a missed pod":  {value: "true", files: true, objects: objects{stockPod}, want: "some pods there name default-scheduler"},
		"the whole cluster is in": {value: "true", objects: objects{
			&admissionv1.MutatingAdmissionPolicy{ObjectMeta: all}, &admissionv1.MutatingAdmissionPolicyBinding{ObjectMeta: all},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			state := cluster.New(test.objects...)
			state.Put(&v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop", Labels: map[string]string{admission.ScheduleLabel: test.value}}})
			if !test.files {
				state.Listed = []string{cluster.KindOf(policy).String(), cluster.KindOf(binding).String()}
			}
			if test.hidden {
				state.Gaps = []cluster.Gap{{Resource: cluster.KindOf(policy).String()}}
			}
			if test.profile != "" {
				state.Berth.Config = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\nprofiles: [{schedulerName: " + test.profile + "}]"
			}
			s, err := simulator.New(t.Context(), state)
			if err != nil {
				t.Fatal(err)
			}
			// Set any earlier, the version would change the feature gates of the other cases.
			state.ServerVersion = test.version
			got := auditOptIn(s)
			if len(got) != min(len(test.want), 1) || len(got) == 1 && !strings.Contains(got[0].Text, test.want) {
				t.Errorf("got %+v, want %q", got, test.want)
			}
		})
	}
}
