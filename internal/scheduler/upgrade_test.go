package scheduler

import (
	"strings"
	"testing"

	utilversion "k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apimachinery/pkg/version"
)

func TestOnUpgrade(t *testing.T) {
	for name, tc := range map[string]struct {
		started, answers string
		chosenByUser     bool
		want             int
	}{
		"an upgrade":                     {"1.34", strings.Repeat("35 ", 2*pingsToConfirm), false, 1},
		"masters that still disagree":    {"1.34", strings.Repeat("35 35 34 ", pingsToConfirm), false, 0},
		"a version that the user chose":  {"1.34", strings.Repeat("35 ", pingsToConfirm), true, 0},
		"beyond what Berth can act as":   {newestServer.String(), strings.Repeat("99 ", pingsToConfirm), false, 0},
		"answers that can't be made out": {"1.34", strings.Repeat("x ", pingsToConfirm), false, 0},
	} {
		restarts := 0
		saw := onUpgrade(utilversion.MustParseMajorMinor(tc.started), tc.chosenByUser, func(*utilversion.Version) { restarts++ })
		for minor := range strings.FieldsSeq(tc.answers) {
			saw(&version.Info{Major: "1", Minor: minor})
		}
		if restarts != tc.want {
			t.Errorf("%s: %d restarts, want %d", name, restarts, tc.want)
		}
	}
}
