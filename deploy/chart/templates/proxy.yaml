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
    spec:
      {{- include "kvferry.podDefaults" $ | nindent 6 }}
      {{- include "kvferry.given" (pick . "nodeSelector" "tolerations") | indent 6 }}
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
            - --prefill={{ include "kvferry.url" (list $ "prefill") }}
            - --decode={{ include "kvferry.url" (list $ "decode") }}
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
            {{- include "kvferry.securityContext" $ | nindent 12 }}
---
{{ include "kvferry.service" (list $ "proxy" .port) }}
{{- end }}
{{- end }}
