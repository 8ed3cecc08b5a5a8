package scheduler

import (
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/version"
)

func TestEmulation(t *testing.T) {
	for _, tc := range []struct {
		name                string
		info                version.Info
		given               []string
		wantFlag, wantError string
	}{
		{name: "the oldest", info: version.Info{Major: "1", Minor: "34"}, wantFlag: "1.34"},
		{name: "managed", info: version.Info{Major: "1", Minor: "35+"}, wantFlag: "1.35"},
		{name: "our own", info: version.Info{Major: "1", Minor: "37"}},
		{name: "newer", info: version.Info{Major: "1", Minor: "38"}},
		{name: "itself emulating", info: version.Info{Major: "1", Minor: "37", EmulationMajor: "1", EmulationMinor: "36"}, wantFlag: "1.36"},
		{name: "only a gitVersion", info: version.Info{GitVersion: "v1.34.3+k3s1"}, wantFlag: "1.34"},
		{name: "the flag is honoured", info: version.Info{Major: "1", Minor: "36"}, given: []string{"--emulated-version=1.35"}, wantFlag: "1.35"},
		{name: "too old", info: version.Info{Major: "1", Minor: "33+"}, wantError: "Kubernetes 1.33, which is too old: Berth needs 1.34 or later"},
		{name: "unreadable", info: version.Info{GitVersion: "latest"}, wantError: `gitVersion "latest"`},
	} {
		t.Run(tc.name, func(t *testing.T) {
			flags := pflag.NewFlagSet("", pflag.ContinueOnError)
			emulated := flags.StringSlice("emulated-version", nil, "")
			if err := flags.Parse(tc.given); err != nil {
				t.Fatal(err)
			}
			server, err := parseServerVersion(&tc.info)
			if err == nil {
				err = emulate(server, flags)
			}
			if (err != nil) != (tc.wantError != "") || (err != nil && !strings.Contains(err.Error(), tc.wantError)) {
				t.Errorf("got error %v, want %q", err, tc.wantError)
			}
			if got := strings.Join(*emulated, ","); got != tc.wantFlag {
				t.Errorf("emulates %q, want %q", got, tc.wantFlag)
			}
		})
	}
}
