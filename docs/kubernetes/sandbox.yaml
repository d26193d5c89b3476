# The sandbox acme-job of the tenant acme, which starts as a fork of base-vm and then survives its nodes.
# docs/kubernetes.md explains it. Each further sandbox needs only a ReplicaSet of its own.
apiVersion: v1
kind: Namespace
metadata:
  name: acme
  # The lower levels forbid a node's folders and devices. Whoever may create a pod here is root on the nodes,
  # so do not give the tenant that right.
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: sandbox, namespace: acme}
---
# For --pod.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: sandbox, namespace: acme}
rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: sandbox, namespace: acme}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sandbox}
subjects: [{kind: ServiceAccount, name: sandbox, namespace: acme}]
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: acme-job, namespace: acme}
spec:
  replicas: 1 # never more: each pod would keep taking the sandbox from the others
  selector:
    matchLabels: {sandbox: acme-job}
  template:
    metadata:
      labels: {sandbox: acme-job}
      annotations: {blkd/sandbox: acme-job, blkd/ref: base-vm}
    spec:
      schedulerName: blkd
      serviceAccountName: sandbox
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux, kubernetes.io/arch: amd64}
      # Without these, the pod stays on a dead node for five minutes.
      tolerations:
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 10}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 10}
      # The time for the last snapshot. Keep --wait equal to it.
      terminationGracePeriodSeconds: 90
      containers:
        - name: vm
          image: localhost/blkd:0.2.0
          command:
            - blkvm
            - resume
            - acme-job
            - --from=base-vm
            - --every=1m
            - --wait=90s
            - --pod=$(POD_NAME):$(POD_UID)
            - --api-sock=/run/blkvm/api.sock
          env:
            - {name: BLKD_SOCKET, value: /run/blkd/tenants/acme/blkd.sock}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
          # Without a device plugin, only a privileged container may open /dev/kvm; mounting it is not enough.
          # The processes that face the guest become `nobody` and drop every capability before it runs.
          securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
          # Put a check of the guest's own service in place of `true`.
          readinessProbe:
            exec: {command: [blkvm, exec, --api-sock=/run/blkvm/api.sock, --wait=10s, --, "true"]}
            timeoutSeconds: 15
            periodSeconds: 5
          # The guest's vCPUs and memory, and 128Mi for blkvm.
          resources:
            requests: {cpu: "1", memory: 640Mi}
            limits: {memory: 640Mi}
          volumeMounts:
            - {name: blkd, mountPath: /run/blkd/tenants/acme, readOnly: true}
            - {name: api, mountPath: /run/blkvm}
      volumes:
        - name: blkd
          hostPath: {path: /run/blkd/tenants/acme, type: Directory}
        - name: api
          emptyDir: {}
