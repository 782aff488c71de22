# The defaults run the image's sample engine as a prefill and a decode worker, under mutual TLS.
# docs/operating.md is the manual.

# The start of every object's name. The default is RELEASE-kvferry.
fullnameOverride: ""

image:
  # No image is published: build deploy/Dockerfile, and push it to your registry.
  repository: kvferry
  # The default is the chart's appVersion.
  tag: ""
  # For a sidecar or a benchmark that has a GPU. The default is the tag with "-cuda".
  cudaTag: ""
  # sha256:..., to pin each of the two.
  digest: ""
  cudaDigest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The engines get it as MODEL, so that their args can say $(MODEL).
model: ""

# sidecar: the agent is a container of its own. embedded: it runs in the engine's processes.
mode: sidecar

agent:
  # The default under TLS is [grpc], which encrypts pages. With tls.source=none it is
  # [rdma, tcp, grpc]. Naming rdma or tcp says that you trust the network with plain pages.
  # shm and cuda-ipc need namespaces that pods do not share.
  transports: []
  # Where tickets may point. Narrow it to the cluster's pod range; [] is anywhere.
  allowPeers: [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16, 100.64.0.0/10, 240.0.0.0/4, "fc00::/7"]
  # "[::]" where pods' first address is IPv6.
  listenHost: 0.0.0.0
  copyThreads: 2
  # For each GPU. See docs/hardware.md.
  stagingMiB: 256
  gpuSms: 0
  # offers, pulls, peers, names and earlyArrivals.
  limits: {}
  log: info
  logFormat: json

ports:
  # An embedded pod takes one of each for each of its agents, counting up from these.
  control: 7400
  http: 9400
  # The tcp transport takes one while it sets up a link between two agents.
  data: {first: 7500, last: 7999}

drain:
  # How long a pod that is being deleted still takes work, while routers learn of it.
  delaySeconds: 5
  # How long it then waits for its offers and pulls. Keep it at the engine's lease or above.
  timeoutSeconds: 30
  # How long the engine or the proxy then has, after its SIGTERM.
  engineSeconds: 30

sidecar:
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}
  # More variables, such as UCX_NET_DEVICES.
  env: []
  # Over the restricted defaults. See deploy/examples/rdma-ipc-lock.yaml.
  securityContext: {}

tls:
  # generated: Helm makes a certificate at install, and keeps it over upgrades.
  # secret: yours, with tls.crt, tls.key and ca.crt. cert-manager: it issues and renews one.
  # none: plain text, and no authentication.
  source: generated
  secretName: ""
  # Tickets name pods' addresses, so peers look for this name in the certificate instead.
  serverName: kvferry.internal
  certManager:
    # {name, kind}. Whoever has a certificate from it is trusted. The default is a new authority.
    issuerRef: {}
    duration: 2160h

rdma:
  # A device plugin's resource, such as rdma/hca. It goes to the container that runs the agent.
  # RDMA is not encrypted, so under TLS agent.transports must name it too.
  resource: ""
  count: 1

# What prefill and decode have in common. Each may set any of these keys for itself. Its args, env,
# envFrom, volumes and volumeMounts are then added to these, and other values take their place.
engine:
  # The default is kvferry's image. Another needs kvferry's wheel.
  image: ""
  # The default is the sample engine, which has default args and resources of its own.
  command: []
  args: []
  # Engines also get ENGINE_PORT, and decode PREFILL_URL, which names the Service of prefill.
  env: []
  envFrom: []
  port: 8000
  # In embedded mode, how many agents one pod starts. 0 means one for each GPU, and at least one.
  agents: 0
  gpu:
    count: 0
    # dra or device-plugin. auto is dra with a sidecar, which must share the GPUs.
    allocator: auto
    deviceClassName: gpu.nvidia.com
    resource: nvidia.com/gpu
  resources: {}
  startupProbe: {}
  readinessProbe:
    httpGet: {path: /health, port: http}
    periodSeconds: 5
    timeoutSeconds: 3
  livenessProbe: {}
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  volumes: []
  volumeMounts: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # Any other fields of the pod's spec, such as runtimeClassName.
  podSpec: {}
  strategy: {}
  progressDeadlineSeconds: 600
  # The spec of a PodDisruptionBudget for each workload, such as {maxUnavailable: 1}.
  disruptionBudget: {}

prefill:
  enabled: true
  replicas: 1

decode:
  enabled: true
  replicas: 1

# An OpenAI-style endpoint in front of two vLLM workloads.
proxy:
  enabled: false
  replicas: 1
  port: 8000
  args: []
  resources:
    requests: {cpu: 250m, memory: 128Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # Over the restricted defaults.
  securityContext: {}
  serviceType: ClusterIP
  disruptionBudget: {}

# Who may connect. Each list holds NetworkPolicy peers, and an empty one adds nobody.
networkPolicy:
  enabled: true
  # To the agents, besides this release's pods.
  peers: []
  # To metrics and health.
  scrapers:
    - namespaceSelector: {}
  # To the engines' own /metrics. That port also serves their API, so name only Prometheus.
  engineScrapers: []
  # To the proxy and its /metrics, or without one to the engines.
  clients:
    - podSelector: {}
  # More rules for every pod that has an agent.
  extraIngress: []

monitoring:
  # auto: where the cluster has the Prometheus Operator's kind.
  podMonitor: auto
  rules: auto
  # Scrapes the engines' own /metrics too. It needs networkPolicy.engineScrapers.
  engines: false
  interval: 30s
  # For the two, where Prometheus selects by label, such as {release: kube-prometheus-stack}.
  labels: {}
  dashboard:
    enabled: true
    labels: {grafana_dashboard: "1"}

# A Job that runs `kvferry bench` between two nodes, once for each revision of the release.
bench:
  enabled: false
  args: [--transport, "tcp,grpc"]
  deadlineSeconds: 1800
  # A limit for engine.gpu.resource selects the CUDA image.
  resources:
    requests: {cpu: "2", memory: 2Gi}
    limits: {memory: 4Gi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
