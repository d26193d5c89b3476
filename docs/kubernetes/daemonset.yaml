# blkd on each node. docs/kubernetes.md shows how to make the Secrets.

# The account has no rights in the cluster. Bind it to a cloud role, and the daemon needs no keys for its store.
apiVersion: v1
kind: ServiceAccount
metadata: {name: blkd, namespace: blkd}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: blkd, namespace: blkd}
spec:
  selector:
    matchLabels: {app: blkd}
  # Guests wait while the daemon restarts, and lose nothing. Their VMM must be one that reconnects, as blkvm is.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 1}
  minReadySeconds: 10
  template:
    metadata:
      labels: {app: blkd}
    spec:
      serviceAccountName: blkd
      nodeSelector: {kubernetes.io/os: linux, kubernetes.io/arch: amd64}
      # A node's disks must outlast its sandboxes, whatever taint evicts those.
      tolerations: [{operator: Exists}]
      priorityClassName: system-node-critical
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      # Allow at least --stop-timeout (20s) for the last checkpoint, plus 10 s for the daemon to exit.
      terminationGracePeriodSeconds: 45
      containers:
        - name: blkd
          image: localhost/blkd:0.2.0
          command:
            - blkd
            - --config=/etc/blkd/config/blkd.ini
            - --store=$(STORE)
            - --node=$(NODE_NAME)
            - --listen=$(NODE_IP):7070
            - --token-file=/etc/blkd/secrets/token
            - --read-token-file=/etc/blkd/secrets/read-token
            - --peer-token-file=/etc/blkd/secrets/read-token
            - --tls-cert=/etc/blkd/secrets/cert.pem
            - --tls-key=/etc/blkd/secrets/key.pem
            - --tls-ca=/etc/blkd/secrets/ca.pem
            - --tls-name=blkd
          env:
            - name: STORE
              valueFrom: {secretKeyRef: {name: blkd-store, key: STORE}}
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: NODE_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
          envFrom: [{secretRef: {name: blkd-store}}]
          ports: [{name: api, containerPort: 7070}]
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # io_uring locks the memory of its rings.
            capabilities: {drop: [ALL], add: [IPC_LOCK]}
            # A runtime's default filter may forbid io_uring. The daemon installs a narrower one itself.
            seccompProfile: {type: Unconfined}
          # `status` succeeds whenever the daemon answers, so an outage of the store restarts nothing.
          # A start may take an hour to recover a large log, and a hung daemon is restarted after two minutes.
          startupProbe:
            exec: &status {command: [blkctl, status, --timeout=15s]}
            timeoutSeconds: 20
            periodSeconds: 5
            failureThreshold: 720
          readinessProbe: {exec: *status, timeoutSeconds: 20, periodSeconds: 30}
          livenessProbe: {exec: *status, timeoutSeconds: 20, periodSeconds: 30, failureThreshold: 4}
          # The kubelet counts the cache file's pages as used memory. Without a limit they would fill the node,
          # and it would evict sandboxes. The daemon sizes its heap to about half of the limit.
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: data, mountPath: /var/lib/blkd}
            - {name: sockets, mountPath: /run/blkd}
            - {name: config, mountPath: /etc/blkd/config, readOnly: true}
            - {name: secrets, mountPath: /etc/blkd/secrets, readOnly: true}
            - {name: scratch, mountPath: /var/tmp}
      volumes:
        - name: data
          hostPath: {path: /var/lib/blkd, type: DirectoryOrCreate}
        # This has the control socket, which can do everything. No other pod may mount it.
        - name: sockets
          hostPath: {path: /run/blkd, type: DirectoryOrCreate}
        - name: config
          configMap: {name: blkd}
        - name: secrets
          secret: {secretName: blkd, defaultMode: 0400}
        - name: scratch
          emptyDir: {}
