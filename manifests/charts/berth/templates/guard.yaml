{{- /* Values that are reused from before the guard have no such key, and get its defaults. */}}
{{- $values := .Values.guard | default dict }}
{{- if dig "enabled" true $values }}
{{- $self := dict "root" $ "component" "guard" }}
{{- $labels := include "berth.labels" $self -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-guard
  namespace: kube-system
  labels:
    {{- $labels | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-guard
  labels:
    {{- $labels | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-guard
  labels:
    {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-guard}
subjects:
  - {kind: ServiceAccount, name: berth-guard, namespace: kube-system}
---
# It is in kube-system because it needs a hostPath, and because Berth believes a guard only there.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: berth-guard
  namespace: kube-system
  labels:
    {{- $labels | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "berth.selectorLabels" $self | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $labels | nindent 8 }}
    spec:
      serviceAccountName: berth-guard
      priorityClassName: system-node-critical
      # It then needs no pod IP. It listens on no port.
      hostNetwork: true
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range include "berth.controlPlaneLabels" $ | fromJsonArray | default (.Files.Get "files/control-plane-labels.yaml" | fromYamlArray) }}
              {{- $parts := splitn "=" 2 . }}
              - matchExpressions:
                  {{- if contains "=" . }}
                  - {key: {{ quote $parts._0 }}, operator: In, values: [{{ quote $parts._1 }}]}
                  {{- else }}
                  - {key: {{ quote . }}, operator: Exists}
                  {{- end }}
              {{- end }}
      tolerations:
        - operator: Exists
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext:
        # The cgroup files belong to root, and SELinux keeps an ordinary container from writing them.
        runAsUser: 0
        seLinuxOptions:
          type: {{ $values.seLinuxType | default "spc_t" | quote }}
        seccompProfile:
          type: RuntimeDefault
      # The pod is Ready only after the init container has set a limit, and the guard exits if it later can't. A probe would
      # need a port, or an exec that a busy or read-only node may refuse.
      {{- range $field, $name := dict "initContainers" "check" "containers" "guard" }}
      {{ $field }}:
        - name: {{ $name }}
          {{- include "berth.container" $ | nindent 10 }}
          command: [/berth-guard]
          {{- if eq $name "check" }}
          args: [--check]
          {{- else if $values.reserve }}
          args: [{{ printf "--reserve=%s" $values.reserve | quote }}]
          {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}
            - name: POD_UID
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.uid}
          resources:
            {{- $values.resources | default (dict "requests" (dict "cpu" "50m" "memory" "32Mi")) | toYaml | nindent 12 }}
          volumeMounts:
            - {name: cgroup, mountPath: /host/cgroup}
      {{- end }}
      volumes:
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}
{{- end }}
