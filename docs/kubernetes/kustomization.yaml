# All that a region runs, for `kubectl apply -k`. docs/kubernetes.md shows how to make the Secrets first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - daemonset.yaml
  - scheduler.yaml
# A ConfigMap's name ends in a hash of its files, so applying an edit restarts the pods that use it.
configMapGenerator:
  - {name: blkd, namespace: blkd, files: [blkd.ini, tenants.ini]}
  - {name: blkd-scheduler, namespace: blkd, files: [scheduler-config.yaml]}
# Images named localhost/ must be loaded on each node. To pull them, give their names in your registry.
images:
  - {name: localhost/blkd, newName: localhost/blkd}
  - {name: kube-scheduler, newName: localhost/kube-scheduler, newTag: local} # of your cluster's own version
