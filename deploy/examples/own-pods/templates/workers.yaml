{{- define "own-pods.pod" -}}
metadata:
  labels: {app: {{ .name }}}
spec:
  containers:
    - name: worker
      image: {{ .image }}
      command: [kvferry-sample-engine]
      args: {{ toJson .args }}
      readinessProbe:
        httpGet: {path: /health, port: 8000}
      securityContext:
        runAsUser: 1234
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- $url := printf "http://%s-prefill:8000" .Release.Name }}
{{- range $role, $args := dict "prefill" (list "prefill") "decode" (list "decode" "--prefill" $url) }}
{{- $name := printf "%s-%s" $.Release.Name $role }}
{{- $pod := include "own-pods.pod" (dict "name" $name "image" $.Values.image "args" $args) }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
spec:
  serviceName: {{ $name }}
  selector:
    matchLabels: {app: {{ $name }}}
  template:
    {{- include "kvferry.pod" (dict "chart" $.Subcharts.kvferry "role" $role "template" $pod) | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
spec:
  selector: {app: {{ $name }}}
  ports: [{port: 8000}]
{{- end }}
