{{- /* A rule with no peers would admit everyone, so it is left out: (list PEERS PORTS) */}}
{{- define "kvferry.ingress" }}
{{- if first . }}
    - from: {{ toJson (first .) }}
      ports: {{ toJson (last .) }}
{{- end }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- $ports := .Values.ports }}
{{- $more := sub (include "kvferry.mostAgents" .) 1 }}
{{- $agents := dict "podSelector" (dict "matchLabels" (include "kvferry.agents" . | fromYaml)) }}
{{- $proxy := dict "podSelector" (dict "matchLabels" (include "kvferry.selector" (list . "proxy") | fromYaml)) }}
{{- $open := list (dict "port" $ports.control "endPort" (add $ports.control $more)) }}
{{- if has "tcp" (include "kvferry.transports" . | splitList ",") }}
{{- $open = append $open (dict "port" $ports.data.first "endPort" $ports.data.last) }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "kvferry.metadata" (list . "agents") | nindent 2 }}
spec:
  podSelector: {{ toJson $agents.podSelector }}
  policyTypes: [Ingress]
  ingress:
    {{- include "kvferry.ingress" (list (prepend $policy.peers $agents) $open) }}
    {{- include "kvferry.ingress" (list $policy.scrapers (list (dict "port" $ports.http "endPort" (add $ports.http $more)))) }}
    {{- if .Values.proxy.enabled }}
    {{- /* It releases the offers of requests that ended between the two servers. */}}
    {{- include "kvferry.ingress" (list (list $proxy) (list (first $open))) }}
    {{- end }}
    {{- range $policy.extraIngress }}
    - {{ toJson . }}
    {{- end }}

{{- range $component := list "prefill" "decode" "proxy" }}
{{- if (get $.Values $component).enabled }}
{{- $clients := $policy.clients }}
{{- $port := $.Values.proxy.port }}
{{- if ne $component "proxy" }}
{{- $clients = concat (ternary (list $proxy) (prepend $clients $agents) $.Values.proxy.enabled) $policy.engineScrapers }}
{{- $port = (include "kvferry.role" (list $ $component) | fromYaml).port }}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "kvferry.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "kvferry.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress]
  {{- if $clients }}
  ingress:
    {{- include "kvferry.ingress" (list $clients (list (dict "port" $port))) }}
  {{- end }}
{{- end }}
{{- end }}

{{- if .Values.bench.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "kvferry.metadata" (list . "bench") | nindent 2 }}
spec:
  {{- $bench := dict "matchLabels" (include "kvferry.selector" (list . "bench") | fromYaml) }}
  podSelector: {{ toJson $bench }}
  policyTypes: [Ingress]
  ingress:
    {{- /* Each case opens ports that the system picks. */}}
    - from: [{podSelector: {{ toJson $bench }}}]
{{- end }}
{{- end }}
