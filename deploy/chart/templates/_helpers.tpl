{{/* Short enough for the longest suffix, which is the benchmark's host name. */}}
{{- define "kvferry.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-kvferry" .Release.Name) (contains "kvferry" .Release.Name) -}}
{{- $name = .Values.fullnameOverride | default $name | replace "." "-" -}}
{{- if gt (len $name) 44 -}}
{{- $name = printf "%s-%s" (trunc 35 $name | trimSuffix "-") (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{- define "kvferry.labels" -}}
app.kubernetes.io/name: kvferry
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end -}}

{{/* (list $ SUFFIX) */}}
{{- define "kvferry.metadata" -}}
{{- $root := first . -}}
name: {{ printf "%s-%s" (include "kvferry.fullname" $root) (last .) | trimSuffix "-" | quote }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "kvferry.labels" $root | nindent 2 }}
{{- end -}}

{{/* The pods of one of this chart's workloads: (list $ COMPONENT) */}}
{{- define "kvferry.selector" -}}
app.kubernetes.io/name: kvferry
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{/* Every pod that has an agent, a parent chart's too. */}}
{{- define "kvferry.agents" -}}
kvferry/group: {{ include "kvferry.fullname" . | quote }}
{{- end -}}

{{/* (list $ WITH_CUDA) */}}
{{- define "kvferry.image" -}}
{{- $image := (first .).Values.image -}}
{{- $tag := $image.tag | default (first .).Chart.AppVersion -}}
{{- if last . }}{{ $tag = $image.cudaTag | default (printf "%s-cuda" $tag) }}{{ end -}}
{{- if and (last .) $image.digest (not $image.cudaDigest) -}}
{{- fail "image.digest does not pin the CUDA image, which this release uses; set image.cudaDigest too" -}}
{{- end -}}
{{- printf "%s:%s" $image.repository $tag -}}
{{- with ternary $image.cudaDigest $image.digest (last .) }}@{{ . }}{{ end -}}
{{- end -}}

{{/* The engine's values with a role's over them: (list $ ROLE) */}}
{{- define "kvferry.role" -}}
{{- $values := (first .).Values -}}
{{- $own := deepCopy (get $values (last .)) -}}
{{- $role := mergeOverwrite (deepCopy $values.engine) (deepCopy $own) -}}
{{- range $key := list "args" "env" "envFrom" "volumes" "volumeMounts" -}}
  {{- $theirs := get $own $key | default list -}}
  {{- $identity := ternary "mountPath" "name" (eq $key "volumeMounts") -}}
  {{- $taken := list -}}
  {{- range $theirs }}{{ if kindIs "map" . }}{{ $taken = append $taken (get . $identity) }}{{ end }}{{ end -}}
  {{- $common := list -}}
  {{- range get $values.engine $key -}}
    {{- if not (and (kindIs "map" .) (has (get . $identity) (compact $taken))) }}{{ $common = append $common . }}{{ end -}}
  {{- end -}}
  {{- $_ := set $role $key (concat $common $theirs) -}}
{{- end -}}
{{- if not (or $role.command $role.image) -}}
  {{- $args := list (last .) "--port" "$(ENGINE_PORT)" -}}
  {{- if eq (last .) "decode" }}{{ $args = concat $args (list "--prefill" "$(PREFILL_URL)") }}{{ end -}}
  {{- $_ := set (set $role "command" (list "kvferry-sample-engine")) "args" ($role.args | default $args) -}}
  {{- $_ = set $role "resources" (merge $role.resources (dict "requests" (dict "cpu" "100m" "memory" "128Mi") "limits" (dict "memory" "512Mi"))) -}}
{{- end -}}
{{- set $role "agents" ($role.agents | default $role.gpu.count | default 1) | toYaml -}}
{{- end -}}

{{/* The most agents that one pod has. */}}
{{- define "kvferry.mostAgents" -}}
{{- $most := 1 -}}
{{- if eq .Values.mode "embedded" -}}
{{- range $role := list "prefill" "decode" -}}
{{- $most = max $most (include "kvferry.role" (list $ $role) | fromYaml).agents -}}
{{- end -}}
{{- end -}}
{{- $most -}}
{{- end -}}

{{/* (list $ COMPONENT SPEC) */}}
{{- define "kvferry.disruptionBudget" -}}
{{- with last . }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "kvferry.metadata" (initial $) | nindent 2 }}
spec:
  {{- toYaml . | nindent 2 }}
  selector:
    matchLabels:
      {{- include "kvferry.selector" (initial $) | nindent 6 }}
{{- end }}
{{- end -}}

{{/* The name of the HTTP port of the agent with this index in its pod. */}}
{{- define "kvferry.metricsPort" -}}
kvferry-http{{ if . }}-{{ . }}{{ end }}
{{- end -}}

{{/* Not empty if an Operator's kind is wanted: (list $ SETTING KIND) */}}
{{- define "kvferry.monitors" -}}
{{- $setting := toString (index . 1) -}}
{{- $served := (first .).Capabilities.APIVersions.Has (printf "monitoring.coreos.com/v1/%s" (last .)) -}}
{{- if or (eq $setting "true") (and (eq $setting "auto") $served) }}yes{{ end -}}
{{- end -}}

{{- define "kvferry.tlsSecret" -}}
{{- if eq .Values.tls.source "secret" -}}
{{- required "tls.source=secret needs tls.secretName" .Values.tls.secretName -}}
{{- else if .Values.tls.secretName -}}
{{- fail "tls.secretName is used only with tls.source=secret" -}}
{{- else -}}
{{- printf "%s-%s" (include "kvferry.fullname" .) (ternary "tls" "issued" (eq .Values.tls.source "generated")) -}}
{{- end -}}
{{- end -}}

{{/* For the containers that run kvferry's own image, under the restricted Pod Security level. */}}
{{- define "kvferry.securityContext" -}}
runAsNonRoot: true
runAsUser: 10001
runAsGroup: 10001
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end -}}

{{/* The same with a user's values over it. */}}
{{- define "kvferry.securityContextWith" -}}
{{- mergeOverwrite (include "kvferry.securityContext" . | fromYaml) (deepCopy .) | toYaml -}}
{{- end -}}

{{/* The fields that the chart's own pods share. */}}
{{- define "kvferry.podDefaults" -}}
automountServiceAccountToken: false
{{- /* A Service named kvferry-x or vllm would set KVFERRY_X_PORT or VLLM_PORT. */}}
enableServiceLinks: false
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- end -}}

{{/* The entries of a dict that are not empty, as YAML. */}}
{{- define "kvferry.given" -}}
{{- range $key, $value := . }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end -}}

{{/* Resources with the RDMA device added: (list $ RESOURCES) */}}
{{- define "kvferry.withRdma" -}}
{{- $resources := deepCopy (last . | default dict) -}}
{{- with (first .).Values.rdma -}}
{{- if .resource }}{{ $resources = merge $resources (dict "limits" (dict .resource .count)) }}{{ end -}}
{{- end -}}
{{- toJson $resources -}}
{{- end -}}

{{/* (list $ COMPONENT PORT) */}}
{{- define "kvferry.service" -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "kvferry.metadata" (initial .) | nindent 2 }}
spec:
  selector:
    {{- include "kvferry.selector" (initial .) | nindent 4 }}
  ports:
    - {name: http, port: {{ int (last .) }}, targetPort: http}
{{- end -}}

{{/* (list $ ROLE) */}}
{{- define "kvferry.url" -}}
http://{{ include "kvferry.fullname" (first .) }}-{{ last . }}:{{ int (include "kvferry.role" . | fromYaml).port }}
{{- end -}}
