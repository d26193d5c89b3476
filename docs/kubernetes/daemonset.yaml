# blkd on each node. docs/fleet.md shows how to make the ConfigMap and the Secrets.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: blkd, namespace: blkd}
spec:
  selector:
    matchLabels: {app: blkd}
  # Guests wait while the daemon restarts, and lose nothing. Their VMM must be one that reconnects.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 1}
  template:
    metadata:
      labels: {app: blkd}
    spec:
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      # Allow at least --stop-timeout (20s) for the last checkpoint, plus 10 s for the daemon to exit.
      terminationGracePeriodSeconds: 45
      containers:
        - name: blkd
          image: blkd # set it to an image that has blkd and blkctl
          command:
            - blkd
            - --config=/etc/blkd/config/blkd.ini
            - --node=$(NODE_NAME)
            - --listen=$(NODE_IP):7070
            - --token-file=/etc/blkd/secrets/token
            - --read-token-file=/etc/blkd/secrets/read-token
            - --peer-token-file=/etc/blkd/secrets/read-token
            - --tls-cert=/etc/blkd/secrets/cert.pem
            - --tls-key=/etc/blkd/secrets/key.pem
            - --tls-ca=/etc/blkd/secrets/ca.pem
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: NODE_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
          envFrom: [{secretRef: {name: blkd-store}}]
          securityContext: {runAsUser: 0, allowPrivilegeEscalation: false}
          readinessProbe:
            exec: {command: [blkctl, status, --timeout=4s]}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 1Gi}
          volumeMounts:
            - {name: data, mountPath: /var/lib/blkd}
            - {name: sockets, mountPath: /run/blkd}
            - {name: config, mountPath: /etc/blkd/config, readOnly: true}
            - {name: secrets, mountPath: /etc/blkd/secrets, readOnly: true}
      volumes:
        - name: data
          hostPath: {path: /var/lib/blkd, type: DirectoryOrCreate}
        - name: sockets
          hostPath: {path: /run/blkd, type: DirectoryOrCreate}
        - name: config
          configMap: {name: blkd}
        - name: secrets
          secret: {secretName: blkd, defaultMode: 0400}
