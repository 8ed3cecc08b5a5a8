#!/bin/sh
# Usage: install-manifest.sh HELM CHART
# Prints manifests/install.yaml: the chart with its default values, and the namespace that Helm would create.
set -eu
rendered=$("$1" template berth "$2" --namespace berth-system --kube-version 1.34.0)

cat <<'END'
# Generated from manifests/charts/berth by `make generate`. Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: berth-system
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: namespace
    pod-security.kubernetes.io/enforce: restricted
END
# kubectl keeps the order of a file, so the List that holds Helm to it becomes plain documents.
printf '%s\n' "$rendered" | sed -e '/^# Source: /d' -e '/app.kubernetes.io\/managed-by: Helm$/d' | awk '
  /^---$/ { listed = 0 }
  held { held = 0; if ($0 == "kind: List") { listed = 1; getline; getline; items = 0; next } print "apiVersion: v1" }
  $0 == "apiVersion: v1" { held = 1; next }
  listed && /^- / && items++ { print "---" }
  { print listed ? substr($0, 3) : $0 }'
