// Package version says which Berth this is, and which Kubernetes it was built on.
package version

import (
	"cmp"
	"fmt"
	"runtime/debug"
	"strings"
)

// berth is set by the Makefile's linker flags.
var berth string

// Berth returns Berth's version.
func Berth() string {
	if info, ok := debug.ReadBuildInfo(); ok && berth == "" && info.Main.Version != "(devel)" {
		return cmp.Or(info.Main.Version, "devel")
	}
	return cmp.Or(berth, "devel")
}

// Kubernetes returns the version of the Kubernetes libraries in this program.
func Kubernetes() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range info.Deps {
			// Every program links apimachinery, whose v0.x.y is released with Kubernetes v1.x.y.
			if module.Path == "k8s.io/apimachinery" {
				return strings.Replace(cmp.Or(module.Replace, module).Version, "v0.", "v1.", 1)
			}
		}
	}
	return "unknown"
}

// String returns both versions, as --version prints them.
func String() string {
	return fmt.Sprintf("Berth %s, Kubernetes %s", Berth(), Kubernetes())
}
