# A preset's name, or the name of a TOML file in `files`.
run: lava-river
# KEY=VALUE, as for `cil learner --set`.
set: []
# The run folder on the learner's volume. By default it is named after `run`.
folder: ""
# Names and texts of files in the working folder of the learner and actors: run files and Gymnasium modules.
files: {}

study:
  # Above 0, `run` names a study, and this many pods share its runs. Each is sized by `learner`, and there is no other role.
  # More than one need a storage class with ReadWriteMany.
  parts: 0
  # Pods at a time, or 0 for all.
  parallelism: 0
  # Adds a pod from which to copy the results.
  reader: false

images:
  # Holds cil-learner, cil-actor and cil-replay. Without it, the images must be on the nodes.
  registry: ""
  tag: latest
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# A Secret of your own with the key `token`. Without it the chart makes one.
existingSecret: ""

# The roles talk TLS, with a certificate authority and a certificate that the chart generates.
tls:
  # A Secret of your own with ca.crt, tls.crt and tls.key, such as cert-manager writes. docs/deploy.md has the names.
  existingSecret: ""
  # Send the token and the data in plaintext, for a cluster whose network or service mesh encrypts them.
  insecure: false

log:
  level: info
  format: text

# In every role the CPU limit sets the number of threads.
learner:
  gpus: 0
  # Keep serving the page and the snapshots when the run is complete. The learner is then a Deployment, not a Job.
  stay: false
  # Failures before the Job gives up. Evictions do not count, and a bad config fails it at once.
  backoffLimit: 8
  # To finish an update and save a checkpoint.
  terminationGracePeriodSeconds: 300
  storage:
    size: 10Gi
    className: ""
  resources:
    requests: { cpu: 500m, memory: 1Gi }
    limits: { cpu: 4 }
  nodeSelector: {}
  tolerations: []
  affinity: {}
  runtimeClassName: ""

replay:
  # At most env.groups.
  shards: 1
  # For each shard. SAC needs somewhat more than replay.bytes, here and in memory.
  storage:
    size: 10Gi
    className: ""
  resources:
    requests: { cpu: 100m, memory: 256Mi }
    limits: { cpu: 2 }
  nodeSelector: {}
  tolerations: []
  affinity: {}

actors:
  replicas: 2
  # Needs the external metric cil_actors_wanted; see docs/deploy.md.
  autoscaling:
    enabled: false
    minReplicas: 1
    maxReplicas: 16
  resources:
    requests: { cpu: 500m, memory: 1Gi }
    limits: { cpu: 1 }
  nodeSelector: {}
  tolerations: []
  affinity: {}

networkPolicy:
  enabled: true
  # Who may reach the metrics and the page: by default any pod. Only the run's own pods reach the gRPC ports.
  httpFrom:
    - namespaceSelector: {}

monitoring:
  # These two need the Prometheus Operator.
  podMonitor: false
  alerts: false
  # A ConfigMap for Grafana's sidecar. It shows every run, so one release is enough.
  dashboard: false
  # What your Prometheus selects them by.
  labels: {}
