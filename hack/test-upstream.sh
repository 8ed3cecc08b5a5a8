#!/usr/bin/env bash
# Runs Kubernetes' own scheduler integration tests against Berth, from the module cache. Arguments go to go test.
# PACKAGES picks directories under test/integration/scheduler, as in PACKAGES="bind filters".
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Go allows no overlay in the module cache, so a copy of go.mod reaches Kubernetes through a link.
go mod download k8s.io/kubernetes
ln -s "$(go list -m -f '{{.Dir}}' k8s.io/kubernetes)" "$work/kubernetes"
cp go.mod go.sum "$work"
go mod edit -replace "k8s.io/kubernetes=$work/kubernetes" "$work/go.mod"

helpers=$work/kubernetes/test/integration/util/util.go
sed -e 's|scheduler\.New(|berthhook.New(|' -e 's|^import ($|import ( berthhook "berth.dev/berth/test/upstream/hook"|' "$helpers" >"$work/util.go"
if ! grep -q 'berthhook\.New(' "$work/util.go"; then
	echo "test/integration/util/util.go no longer calls scheduler.New: update $0" >&2
	exit 1
fi
printf '{"Replace": {"%s": "%s"}}\n' "$helpers" "$work/util.go" >"$work/overlay.json"
flags=(-mod=mod -modfile "$work/go.mod" -overlay "$work/overlay.json")

# The tests use any etcd at this URL. One that can't be dialled makes each package start its own, from PATH.
go build "${flags[@]}" -o "$work/bin/etcd" go.etcd.io/etcd/server/v3
export PATH=$work/bin:$PATH KUBE_INTEGRATION_ETCD_URL=none ETCD_UNSAFE_NO_FSYNC=true

# Under -trimpath, the test API server finds its certificates only by these.
TEST_SRCDIR=$(go env GOMODCACHE)
export TEST_SRCDIR TEST_WORKSPACE=.

# batch counts the hits of kube-scheduler's own batching, which Berth's search replaces. serving runs kube-scheduler's
# command, and never builds a scheduler through the helpers.
suite=k8s.io/kubernetes/test/integration/scheduler
read -ra chosen <<<"${PACKAGES:-...}"
packages=$(go list "${flags[@]}" "${chosen[@]/#/$suite/}" | grep -vE '/(batch|serving)$')

# A package that crashes leaves its etcd running, so the tests get a process group that is ended with the script.
set -m
# shellcheck disable=SC2086 # One package a word.
TMPDIR=$work go test "${flags[@]}" -vet=off -count=1 -timeout 60m "$@" $packages &
tests=$!
trap 'kill -- "-$tests" 2>/dev/null || true; rm -rf "$work"' EXIT
wait "$tests"
