{{/*
Gives a pod template an agent, and returns it as YAML. The argument is a dict:

  chart      this chart's context, which in a parent chart is .Subcharts.kvferry
  template   a pod template with metadata and spec, as YAML
  role       a label for metrics, such as prefill
  container  the engine's name (default: the first container)
  agents     how many agents an embedded engine starts (default: engine.agents)
  hostPools  true if the engine's pools are in host memory, so that a sidecar needs no GPU

deploy/examples/own-pods shows it in use.
*/}}
{{- define "kvferry.pod" -}}
{{- $root := required "kvferry.pod needs chart, as in .Subcharts.kvferry" .chart -}}
{{- $values := $root.Values -}}
{{- $pod := required "kvferry.pod needs template" .template | fromYaml -}}
{{- if not (dig "spec" "containers" list $pod) -}}
{{- fail (printf "kvferry.pod needs a template with spec.containers: %s" ($pod.Error | default "it has none")) -}}
{{- end -}}
{{- include "kvferry.checkPorts" $root -}}
{{- $spec := $pod.spec -}}

{{- $name := .container | default (first $spec.containers).name -}}
{{- $engine := dict -}}
{{- range $spec.containers }}{{ if eq .name $name }}{{ $engine = . }}{{ end }}{{ end -}}
{{- if not $engine }}{{ fail (printf "kvferry.pod found no container named %q" $name) }}{{ end -}}

{{- $volumes := list -}}
{{- if ne $values.tls.source "none" -}}
{{- $volumes = append $volumes (include "kvferry.tlsVolume" (list $root $spec.securityContext) | fromYaml) -}}
{{- end -}}

{{- if eq $values.mode "embedded" -}}
  {{- $agents := int (.agents | default $values.engine.agents | default 1) -}}
  {{- if gt $agents (int (include "kvferry.mostAgents" $root)) -}}
  {{- fail (printf "set engine.agents to %d, so that the NetworkPolicy and the PodMonitor cover this pod's agents" $agents) -}}
  {{- end -}}
  {{- include "kvferry.extend" (list $engine (include "kvferry.agent" (list $root $agents) | fromYaml)) -}}
  {{- $_ := set $engine "resources" (include "kvferry.withRdma" (list $root $engine.resources) | fromJson) -}}
{{- else -}}
  {{- $resources := $engine.resources | default dict -}}
  {{- $claims := ternary list ($resources.claims | default list) (.hostPools | default false) -}}
  {{- if and (hasKey ($resources.limits | default dict) $values.engine.gpu.resource) (not .hostPools) -}}
  {{- fail (printf "a sidecar cannot reach a GPU that the engine has as %s, since a device plugin does not share devices between containers; use a DRA claim, or mode=embedded" $values.engine.gpu.resource) -}}
  {{- end -}}
  {{- $sidecar := include "kvferry.sidecar" (list $root (not (empty $claims))) | fromYaml -}}
  {{- include "kvferry.extend" (list $sidecar (dict "env" (deepCopy $values.sidecar.env))) -}}
  {{- include "kvferry.extend" (list $sidecar (include "kvferry.agent" (list $root 1) | fromYaml)) -}}
  {{- /* Where the pod names a user other than root, the sidecar is that user too. */ -}}
  {{- with ($spec.securityContext | default dict).runAsUser -}}
    {{- $_ := set $sidecar "securityContext" (mergeOverwrite (omit $sidecar.securityContext "runAsUser" "runAsGroup") (deepCopy $values.sidecar.securityContext)) -}}
  {{- end -}}
  {{- if $claims -}}
    {{- $_ := set $sidecar.resources "claims" $claims -}}
    {{- /* CUDA IPC needs the two processes to have different ids, and one /dev/shm. */ -}}
    {{- if not $spec.hostPID }}{{ $_ := set $spec "shareProcessNamespace" true }}{{ end -}}
    {{- range $engine.volumeMounts -}}
    {{- if eq .mountPath "/dev/shm" }}{{ include "kvferry.extend" (list $sidecar (dict "volumeMounts" (list .))) }}{{ end -}}
    {{- end -}}
  {{- end -}}
  {{- $user := dig "runAsUser" ($spec.securityContext | default dict).runAsUser $sidecar.securityContext -}}
  {{- include "kvferry.extend" (list $engine (include "kvferry.client" $user | fromYaml)) -}}
  {{- $_ := set $spec "initContainers" (append ($spec.initContainers | default list) $sidecar) -}}
  {{- $volumes = append $volumes (dict "name" "kvferry-socket" "emptyDir" (dict "medium" "Memory" "sizeLimit" "1Mi")) -}}
{{- end -}}
{{- include "kvferry.extend" (list $spec (dict "volumes" $volumes)) -}}

{{- /* An engine's own hook stays, and must then drain a sidecar itself. */ -}}
{{- $lifecycle := $engine.lifecycle | default dict -}}
{{- if not $lifecycle.preStop -}}
{{- $_ := set $engine "lifecycle" (set $lifecycle "preStop" (include "kvferry.preStop" $root | fromYaml)) -}}
{{- end -}}
{{- with $values.drain -}}
{{- $_ := set $spec "terminationGracePeriodSeconds" (max ($spec.terminationGracePeriodSeconds | default 0) (add .delaySeconds .timeoutSeconds .engineSeconds)) -}}
{{- end -}}
{{- include "kvferry.extend" (list $spec (dict "imagePullSecrets" $values.imagePullSecrets)) -}}

{{- $metadata := dict "labels" (include "kvferry.agents" $root | fromYaml) -}}
{{- with .role }}{{ $_ := set $metadata.labels "kvferry/role" . }}{{ end -}}
{{- if not (include "kvferry.monitors" (list $root $values.monitoring.podMonitor "PodMonitor")) -}}
{{- $_ := set $metadata "annotations" (dict "prometheus.io/scrape" "true" "prometheus.io/port" (int $values.ports.http | toString)) -}}
{{- end -}}
{{- toYaml (set $pod "metadata" (merge ($pod.metadata | default dict) $metadata)) -}}
{{- end -}}

{{/* Adds to an object's lists, but for the names that they already have: (list OBJECT LISTS) */}}
{{- define "kvferry.extend" -}}
{{- $object := first . -}}
{{- range $key, $more := last . -}}
  {{- $have := get $object $key | default list -}}
  {{- $names := list -}}
  {{- range $have }}{{ $names = append $names .name }}{{ end -}}
  {{- range $more }}{{ if not (has .name $names) }}{{ $have = append $have . }}{{ end }}{{ end -}}
  {{- if $have }}{{ $_ := set $object $key $have }}{{ end -}}
{{- end -}}
{{- end -}}
