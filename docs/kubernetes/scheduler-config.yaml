# A second kube-scheduler, for pods with `schedulerName: blkd`. `blkctl extender` runs beside it.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  kubeconfig: "" # the pod's service account
leaderElection:
  leaderElect: false
# Score every node: a sample might leave out the one that has the disk cached.
percentageOfNodesToScore: 100
profiles:
  - schedulerName: blkd
extenders:
  - urlPrefix: http://127.0.0.1:7071
    # A pod that no node can take gets an error, and so another try within 10 s instead of 5 minutes.
    filterVerb: filter-or-retry
    prioritizeVerb: prioritize
    # A node with the disk cached gains up to 1,000 points, against about 200 from the plugins that spread load.
    weight: 10
    httpTimeout: 10s
    # Send only the nodes' names. The extender reads their addresses from the API server.
    nodeCacheCapable: true
    # If this were true, such an error would bind the pod to any node, even one that cannot attach its volume.
    ignorable: false
