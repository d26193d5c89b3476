apiVersion: v1
kind: Namespace
metadata:
  name: blkd
  # The daemon uses the node's network and two of its folders, which the lower levels forbid.
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
# Some clusters, such as GKE's, refuse a critical pod outside kube-system unless a quota covers it.
apiVersion: v1
kind: ResourceQuota
metadata: {name: critical-pods, namespace: blkd}
spec:
  hard: {pods: "10000"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
