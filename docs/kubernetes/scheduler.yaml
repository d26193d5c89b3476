# The scheduler and its extender. docs/fleet.md shows how to make the ConfigMap and the Secrets.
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
      securityContext: {runAsNonRoot: true, runAsUser: 65534}
      containers:
        - name: scheduler
          image: kube-scheduler # set it to your cluster's own
          command: [kube-scheduler, --config=/etc/scheduler/scheduler-config.yaml, --secure-port=0]
          volumeMounts: [{name: config, mountPath: /etc/scheduler, readOnly: true}]
        - name: extender
          image: blkd # set it to an image that has blkctl
          command:
            - blkctl
            - extender
            - --node-url=https://{ip}:7070
            - --token-file=/etc/blkd/read-token
            - --tls-ca=/etc/blkd/ca.pem
          volumeMounts: [{name: secrets, mountPath: /etc/blkd, readOnly: true}]
      volumes:
        - name: config
          configMap: {name: blkd-scheduler}
        - name: secrets
          secret:
            secretName: blkd
            items: [{key: read-token, path: read-token}, {key: ca.pem, path: ca.pem}]
