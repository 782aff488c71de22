# Two SGLang workloads. The engine's image is the Dockerfile's sglang target.
#
#   helm install llm deploy/chart -f deploy/examples/sglang.yaml \
#     --set image.repository=REGISTRY/kvferry --set engine.image=REGISTRY/kvferry:0.1.0-sglang
#
# Put sglang-router in front, in the same namespace. It must name pods, and so needs to list them:
#
#   python -m sglang_router.launch_router --pd-disaggregation --service-discovery \
#     --service-discovery-namespace NAMESPACE --service-discovery-port 8000 \
#     --prefill-selector kvferry/role=prefill --decode-selector kvferry/role=decode
mode: embedded
model: Qwen/Qwen3-8B

engine:
  image: kvferry:0.1.0-sglang
  command: [python3, -m, sglang.launch_server]
  args:
    - --model-path=$(MODEL)
    - --host=0.0.0.0
    - --port=$(ENGINE_PORT)
    - --enable-metrics
    - --disaggregation-transfer-backend=kvferry
  env:
    - {name: HOME, value: /home/sglang}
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
    timeoutSeconds: 10
    failureThreshold: 180
  progressDeadlineSeconds: 2400
  volumes:
    - {name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}
    - {name: home, emptyDir: {}}
  volumeMounts:
    - {name: shm, mountPath: /dev/shm}
    - {name: home, mountPath: /home/sglang}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

prefill:
  args: [--disaggregation-mode=prefill, --disaggregation-bootstrap-port=8998]
  podAnnotations: {sglang.ai/bootstrap-port: "8998"}

decode:
  args: [--disaggregation-mode=decode]

drain:
  engineSeconds: 90

networkPolicy:
  # Decode asks prefill's bootstrap port for the addresses of its agents.
  extraIngress:
    - from: [{podSelector: {matchLabels: {kvferry/role: decode}}}]
      ports: [{port: 8998}]
