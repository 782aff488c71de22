# Two vLLM workloads with kvferry's proxy in front. The engine's image is the Dockerfile's vllm target.
#
#   helm install llm deploy/chart -f deploy/examples/vllm.yaml \
#     --set image.repository=REGISTRY/kvferry --set engine.image=REGISTRY/kvferry:0.1.0-vllm
#
# The agents are embedded, so that their kernels run beside the engine's. Without MPS, each kernel of
# a sidecar would suspend the engine. For several GPUs, see vllm-tp.yaml.
mode: embedded
model: Qwen/Qwen3-8B

engine:
  image: kvferry:0.1.0-vllm
  command:
    - vllm
    - serve
    - $(MODEL)
    - --port=$(ENGINE_PORT)
    # On SIGTERM it then finishes its requests, and waits for decode to pull what it has offered.
    - --shutdown-timeout=80
    - --kv-transfer-config
    - >-
      {"kv_connector": "KvferryConnector", "kv_role": "kv_both", "kv_load_failure_policy": "recompute"}
  env:
    - {name: HOME, value: /home/vllm}
    - name: HF_TOKEN
      valueFrom:
        secretKeyRef: {name: huggingface, key: token, optional: true}
  gpu: {count: 1}
  resources:
    requests: {cpu: "4", memory: 24Gi}
    limits: {memory: 48Gi}
  # Half an hour to download and load the model.
  startupProbe:
    httpGet: {path: /health, port: http}
    periodSeconds: 10
    failureThreshold: 180
  progressDeadlineSeconds: 2400
  livenessProbe:
    httpGet: {path: /health, port: http}
    timeoutSeconds: 10
    failureThreshold: 6
  # The user that vLLM's image prepares. Its compilers write in several places.
  podSecurityContext: {runAsUser: 2000, runAsGroup: 0, fsGroup: 2000}
  securityContext: {readOnlyRootFilesystem: false}
  volumes:
    - {name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}
    # A PersistentVolumeClaim here saves each new pod the download.
    - {name: cache, emptyDir: {}}
  volumeMounts:
    - {name: shm, mountPath: /dev/shm}
    - {name: cache, mountPath: /home/vllm/.cache}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

drain:
  engineSeconds: 90

proxy:
  enabled: true

# For mode=sidecar, where it has a CUDA context for each GPU.
sidecar:
  resources:
    requests: {cpu: "2", memory: 2Gi}
    limits: {memory: 8Gi}
