{{- range $role := list "prefill" "decode" }}
{{- $engine := include "kvferry.role" (list $ $role) | fromYaml }}
{{- if $engine.enabled }}
{{- $gpu := $engine.gpu }}
{{- $dra := or (eq $gpu.allocator "dra") (and (eq $gpu.allocator "auto") (eq $.Values.mode "sidecar")) }}
{{- $claim := "" }}
{{- if and $gpu.count $dra }}
{{- if not ($.Capabilities.APIVersions.Has "resource.k8s.io/v1") }}
{{- fail "a DRA claim needs resource.k8s.io/v1 (Kubernetes 1.34); on an older cluster, use mode=embedded with the device plugin" }}
{{- end }}
{{- /* Only an install sees the cluster, as the ConfigMap that every namespace has shows. */}}
{{- if and (eq $gpu.allocator "auto") (lookup "v1" "ConfigMap" $.Release.Namespace "kube-root-ca.crt") }}
{{- if not (lookup "resource.k8s.io/v1" "DeviceClass" "" $gpu.deviceClassName) }}
{{- fail (printf "a GPU sidecar needs a DRA driver, and the cluster has no DeviceClass %s; with NVIDIA's device plugin, set mode=embedded" $gpu.deviceClassName) }}
{{- end }}
{{- end }}
{{- /* A template cannot be changed, so its name follows its content. */}}
{{- $claim = printf "%s-%s" $role (printf "%v %s" $gpu.count $gpu.deviceClassName | sha256sum | trunc 8) }}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  {{- include "kvferry.metadata" (list $ $claim) | nindent 2 }}
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly:
            deviceClassName: {{ quote $gpu.deviceClassName }}
            allocationMode: ExactCount
            count: {{ int $gpu.count }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kvferry.metadata" (list $ $role) | nindent 2 }}
spec:
  {{- if not (kindIs "invalid" $engine.replicas) }}
  replicas: {{ int $engine.replicas }}
  {{- end }}
  progressDeadlineSeconds: {{ int $engine.progressDeadlineSeconds }}
  {{- with $engine.strategy }}
  strategy: {{ toJson . }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "kvferry.selector" (list $ $role) | nindent 6 }}
  template:
    {{- $template := include "kvferry.worker" (dict "chart" $ "role" $role "engine" $engine "claim" $claim) }}
    {{- include "kvferry.pod" (dict "chart" $ "role" $role "agents" $engine.agents "template" $template) | nindent 4 }}
---
{{ include "kvferry.service" (list $ $role $engine.port) }}
{{- include "kvferry.disruptionBudget" (list $ $role $engine.disruptionBudget) }}
{{- end }}
{{- end }}
