# replicas that share a bound ReadWriteMany claim
{{ template "cluster" . }}
{{ template "workload" dict "name" "web" "replicas" .Pods }}
      volumes: [{name: data, persistentVolumeClaim: {claimName: shared}}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: shared}
spec: {accessModes: [ReadWriteMany], volumeName: shared, resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: shared}
spec: {accessModes: [ReadWriteMany], capacity: {storage: 1Gi}, nfs: {server: nfs.invalid, path: /}}
