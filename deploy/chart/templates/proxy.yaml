{{- with .Values.proxy }}
{{- if .enabled }}
{{- if not (and $.Values.prefill.enabled $.Values.decode.enabled) }}
{{- fail "the proxy needs both prefill.enabled and decode.enabled" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kvferry.metadata" (list $ "proxy") | nindent 2 }}
spec:
  replicas: {{ int .replicas }}
  selector:
    matchLabels:
      {{- include "kvferry.selector" (list $ "proxy") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "kvferry.selector" (list $ "proxy") | nindent 8 }}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: {{ int .port | quote }}}
    spec:
      {{- include "kvferry.podDefaults" $ | nindent 6 }}
      {{- include "kvferry.given" (pick . "nodeSelector" "tolerations" "affinity") | indent 6 }}
      terminationGracePeriodSeconds: {{ add $.Values.drain.delaySeconds $.Values.drain.engineSeconds }}
      containers:
        - name: proxy
          image: {{ include "kvferry.image" (list $ false) | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command:
            - python
            - -m
            - kvferry.proxy
            - "--listen={{ $.Values.agent.listenHost }}:{{ int .port }}"
            - --grace={{ int $.Values.drain.engineSeconds }}
            {{- /* DNS may be half a minute behind a rollout, and the usual Service never is. */}}
            {{- range $role := list "prefill" "decode" }}
            {{- $url := include "kvferry.url" (list $ $role) }}
            - --{{ $role }}={{ regexReplaceAll "(:[0-9]+)$" $url "-pods$1" }}
            - --{{ $role }}={{ $url }}
            {{- end }}
          {{- include "kvferry.trust" $ | nindent 10 }}
          {{- include "kvferry.given" (pick . "args" "resources") | indent 10 }}
          ports:
            - {name: http, containerPort: {{ int .port }}}
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          lifecycle:
            preStop:
              exec: {command: [sleep, {{ int $.Values.drain.delaySeconds | quote }}]}
          securityContext:
            {{- include "kvferry.securityContextWith" .securityContext | nindent 12 }}
      {{- if ne $.Values.tls.source "none" }}
      volumes:
        - {{ include "kvferry.tlsVolume" (list $ dict) | fromYaml | toJson }}
      {{- end }}
---
{{ include "kvferry.service" (list $ "proxy" .port) }}
  type: {{ .serviceType }}
{{- include "kvferry.disruptionBudget" (list $ "proxy" .disruptionBudget) }}
{{- range $role := list "prefill" "decode" }}
---
# Its name resolves to every ready pod, so that the proxy can balance over them.
apiVersion: v1
kind: Service
metadata:
  {{- include "kvferry.metadata" (list $ (printf "%s-pods" $role)) | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "kvferry.selector" (list $ $role) | nindent 4 }}
{{- end }}
{{- end }}
{{- end }}
