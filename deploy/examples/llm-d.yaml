# Add this to vllm.yaml to serve behind llm-d's gateway, in place of kvferry's proxy.
#
# Its scheduler picks pods by these labels. Its routing sidecar takes each request on decode's port
# 8000, asks the prefill pod that the scheduler chose, and hands on to vLLM as for NixlConnector.
proxy:
  enabled: false

engine:
  podLabels: {llm-d.ai/inference-serving: "true"}

prefill:
  podLabels: {llm-d.ai/role: prefill}

decode:
  podLabels: {llm-d.ai/role: decode}
  port: 8200
  podSpec:
    initContainers:
      - name: routing-proxy
        # The routing sidecar of your llm-d release.
        image: REGISTRY/llm-d-routing-sidecar:TAG
        restartPolicy: Always
        args: [--port=8000, --vllm-port=8200, --connector=nixlv2, --secure-proxy=false]
        ports: [{name: routing, containerPort: 8000}]
        securityContext:
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}

networkPolicy:
  # The gateway's pods. Add a namespaceSelector if they run elsewhere.
  extraIngress:
    - from: [{podSelector: {}}]
      ports: [{port: 8000}]
