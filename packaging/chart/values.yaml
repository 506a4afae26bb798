image:
  # Push the image to a registry that your nodes can reach, and name it here.
  repository: tailfwd
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Set one of forward.host, output and existingConfigMap.
forward:
  # A Fluentd or tailfwd that gets all events, without TLS. For TLS or another output, set `output`.
  host: ""
  port: 24224
# Filters and <match> sections in place of the forward output. The tags begin with `kubernetes.`.
output: ""
# A ConfigMap in place of the whole default configuration. It is mounted at /fluentd/etc.
existingConfigMap: ""
# The main file in that ConfigMap.
configFile: fluent.conf

hostPaths:
  # Positions, buffers and dead letters. The default is /var/lib/tailfwd/NAMESPACE/RELEASE.
  state: ""
  # On nodes that run Docker, the folder to which the logs' links lead: usually /var/lib/docker/containers.
  dockerContainers: ""
  # For a configuration that keeps pos files or buffers in /var/log, as Fluentd's DaemonSet does.
  varLogWritable: false

metrics:
  # Serves Prometheus metrics on the pod's address, without authentication. With existingConfigMap, it only declares
  # the port.
  enabled: false
  port: 24231

rbac:
  create: true
serviceAccount:
  create: true
  # The default is the DaemonSet's name.
  name: ""
  annotations: {}

resources:
  requests:
    cpu: 50m
    memory: 64Mi
  limits:
    memory: 128Mi

# The container runtime's logs belong to root, and their owner needs no capability to read them.
securityContext:
  runAsUser: 0
  runAsGroup: 0
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]
  seccompProfile:
    type: RuntimeDefault

# Every node has logs, whatever its taints.
tolerations:
  - operator: Exists
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
priorityClassName: ""
podLabels: {}
podAnnotations: {}

extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
