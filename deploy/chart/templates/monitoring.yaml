{{- $monitoring := .Values.monitoring }}
{{- /* The Operator names a PodMonitor's job after it. */}}
{{- $job := printf "%s/%s" .Release.Namespace (include "kvferry.fullname" .) }}
{{- $metadata := include "kvferry.metadata" (list . "") | fromYaml }}
{{- $_ := set $metadata "labels" (merge (deepCopy $monitoring.labels) $metadata.labels) }}

{{- if include "kvferry.monitors" (list . $monitoring.podMonitor "PodMonitor") }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "kvferry.agents" . | nindent 6 }}
  podTargetLabels: [kvferry/role]
  podMetricsEndpoints:
    {{- range $index := until (int (include "kvferry.mostAgents" .)) }}
    - port: {{ include "kvferry.metricsPort" $index }}
      path: /metrics
      interval: {{ $monitoring.interval }}
    {{- end }}
    {{- if $monitoring.engines }}
    {{- if and .Values.networkPolicy.enabled (not .Values.networkPolicy.engineScrapers) }}
    {{- fail "monitoring.engines needs networkPolicy.engineScrapers, or Prometheus could not reach them" }}
    {{- end }}
    {{- /* A job of their own, since the alerts take every target of ours for an agent. */}}
    - port: http
      path: /metrics
      interval: {{ $monitoring.interval }}
      relabelings: [{targetLabel: job, replacement: {{ printf "%s-engines" $job | quote }}}]
    {{- end }}
{{- else if $monitoring.engines }}
{{- fail "monitoring.engines needs a PodMonitor, and so the Prometheus Operator" }}
{{- end }}

{{- if include "kvferry.monitors" (list . $monitoring.rules "PrometheusRule") }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace "job=\"kvferry\"" (printf "job=%q" $job) | fromYaml | toYaml | nindent 2 }}
{{- end }}

{{- if $monitoring.dashboard.enabled }}
{{- $dashboard := .Files.Get "files/dashboard.json" | fromJson }}
{{- /* Grafana stops updating dashboards that share a uid or a title. */}}
{{- $_ := set $dashboard "uid" (printf "kvferry-%s" (sha256sum $job | trunc 12)) }}
{{- $_ := set $dashboard "title" (printf "kvferry (%s)" $job) }}
{{- range $dashboard.templating.list }}
{{- if eq .name "namespace" }}{{ $_ := set . "current" (dict "text" $.Release.Namespace "value" $.Release.Namespace) }}{{ end }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "kvferry.metadata" (list . "dashboard") | nindent 2 }}
    {{- with $monitoring.dashboard.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
data:
  {{ replace "/" "-" $job }}.json: {{ toJson $dashboard | quote }}
{{- end }}
