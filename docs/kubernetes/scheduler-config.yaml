# A second kube-scheduler, for pods with `schedulerName: blkd`. `blkctl extender` runs beside it.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  kubeconfig: "" # the pod's service account
leaderElection:
  leaderElect: false
# The warm node must not be left out of a sample.
percentageOfNodesToScore: 100
profiles:
  - schedulerName: blkd
extenders:
  - urlPrefix: http://127.0.0.1:7071
    filterVerb: filter
    prioritizeVerb: prioritize
    # A warm node gains up to 1,000 points; the default plugins spread load with about 200.
    weight: 10
    httpTimeout: 10s
    nodeCacheCapable: false
    # If the extender is down, pods start cold rather than not at all.
    ignorable: true
