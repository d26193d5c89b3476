# The scheduler and its extender. docs/kubernetes.md shows how to make the Secret.
apiVersion: v1
kind: ServiceAccount
metadata: {name: blkd-scheduler, namespace: blkd}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: blkd-scheduler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:kube-scheduler"}
subjects: [{kind: ServiceAccount, name: blkd-scheduler, namespace: blkd}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: blkd-volume-scheduler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:volume-scheduler"}
subjects: [{kind: ServiceAccount, name: blkd-scheduler, namespace: blkd}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: blkd-scheduler, namespace: blkd}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: blkd-scheduler}
  template:
    metadata:
      labels: {app: blkd-scheduler}
    spec:
      serviceAccountName: blkd-scheduler
      nodeSelector: {kubernetes.io/os: linux, kubernetes.io/arch: amd64}
      priorityClassName: system-cluster-critical
      # No sandbox is placed while this pod is away, so it leaves a dead node no later than they do.
      tolerations:
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 0}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 0}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        fsGroup: 65534 # owns the Secret's files
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scheduler
          image: kube-scheduler # set it to your cluster's own
          command: [kube-scheduler, --config=/etc/scheduler/scheduler-config.yaml, --secure-port=0]
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          volumeMounts: [{name: config, mountPath: /etc/scheduler, readOnly: true}]
        - name: extender
          image: localhost/blkd:0.2.0
          command:
            - blkctl
            - extender
            - --kube-api=in-cluster
            - --node-url=https://{ip}:7070
            - --token-file=/etc/blkd/read-token
            - --tls-ca=/etc/blkd/ca.pem
            - --tls-name=blkd
          securityContext: *confined
          resources:
            requests: {cpu: 100m, memory: 64Mi}
          volumeMounts: [{name: secrets, mountPath: /etc/blkd, readOnly: true}]
      volumes:
        - name: config
          configMap: {name: blkd-scheduler}
        - name: secrets
          secret:
            secretName: blkd
            defaultMode: 0440
            items: [{key: read-token, path: read-token}, {key: ca.pem, path: ca.pem}]
