{{/*
The parts that "kvferry.pod" adds to a pod. The agent is set by variables alone, so that a change
of settings is a change of the pod, and rolls out like any other.
*/}}

{{/* (list FIRST COUNT) */}}
{{- define "kvferry.portRange" -}}
{{- int (first .) }}{{ if gt (int (last .)) 1 }}-{{ add (first .) (last .) -1 }}{{ end -}}
{{- end -}}

{{- define "kvferry.checkPorts" -}}
{{- $ports := .Values.ports -}}
{{- $more := sub (include "kvferry.mostAgents" .) 1 -}}
{{- if gt (int $ports.data.first) (int $ports.data.last) -}}
{{- fail "ports.data.first is above ports.data.last" -}}
{{- end -}}
{{- $ranges := dict
      "ports.control" (list $ports.control (add $ports.control $more))
      "ports.http" (list $ports.http (add $ports.http $more))
      "ports.data" (list $ports.data.first $ports.data.last) -}}
{{- range $role := list "prefill" "decode" -}}
{{- $engine := include "kvferry.role" (list $ $role) | fromYaml -}}
{{- if $engine.enabled }}{{ $_ := set $ranges (printf "%s.port" $role) (list $engine.port $engine.port) }}{{ end -}}
{{- end -}}
{{- range $a, $one := $ranges }}{{ range $b, $other := $ranges -}}
{{- if and (ne $a $b) (hasPrefix "ports." $a) (le (int (first $one)) (int (last $other))) (le (int (first $other)) (int (last $one))) -}}
{{- fail (printf "%s (%d-%d) overlaps %s (%d-%d)" $a (int (first $one)) (int (last $one)) $b (int (first $other)) (int (last $other))) -}}
{{- end -}}
{{- end }}{{ end -}}
{{- end -}}

{{/* The agents' transports, joined by commas. */}}
{{- define "kvferry.transports" -}}
{{- $usual := ternary (list "rdma" "tcp" "grpc") (list "grpc") (eq .Values.tls.source "none") -}}
{{- $transports := .Values.agent.transports | default $usual -}}
{{- if and .Values.rdma.resource (not (has "rdma" $transports)) -}}
{{- fail "rdma.resource would go unused: RDMA does not encrypt pages, so if you trust the fabric, set agent.transports to [rdma, grpc]" -}}
{{- end -}}
{{- join "," $transports -}}
{{- end -}}

{{/* Whom an agent trusts and may call, as a container's env and volumeMounts. */}}
{{- define "kvferry.trust" -}}
{{- with .Values -}}
env:
  {{- with .agent.allowPeers }}
  - {name: KVFERRY_ALLOW_PEERS, value: {{ join "," . | quote }}}
  {{- end }}
  {{- if eq .tls.source "none" }}
  - {name: KVFERRY_INSECURE, value: "true"}
  {{- else }}
  - {name: KVFERRY_TLS_CERT, value: /etc/kvferry/tls/tls.crt}
  - {name: KVFERRY_TLS_KEY, value: /etc/kvferry/tls/tls.key}
  - {name: KVFERRY_TLS_CA, value: /etc/kvferry/tls/ca.crt}
  - {name: KVFERRY_TLS_SERVER_NAME, value: {{ quote .tls.serverName }}}
volumeMounts:
  - {name: kvferry-tls, mountPath: /etc/kvferry/tls, readOnly: true}
  {{- end }}
{{- end -}}
{{- end -}}

{{/* What the container that runs the agents needs: (list $ AGENTS) */}}
{{- define "kvferry.agent" -}}
{{- $root := first . -}}
{{- $agents := int (last .) -}}
{{- with $root.Values -}}
{{- $settings := dict
      "LISTEN" (printf "%s:%s" .agent.listenHost (include "kvferry.portRange" (list .ports.control $agents)))
      "HTTP" (printf "%s:%s" .agent.listenHost (include "kvferry.portRange" (list .ports.http $agents)))
      "DATA_PORTS" (printf "%d-%d" (int .ports.data.first) (int .ports.data.last))
      "TRANSPORTS" (include "kvferry.transports" $root)
      "COPY_THREADS" (int .agent.copyThreads)
      "STAGING_BYTES" (printf "%dMiB" (int .agent.stagingMiB))
      "GPU_SMS" (int .agent.gpuSms)
      "LOG" (.agent.log | default "off")
      "LOG_FORMAT" .agent.logFormat -}}
{{- range $name, $limit := .agent.limits -}}
{{- $_ := set $settings (printf "LIMITS_%s" (snakecase $name | upper)) (int64 $limit) -}}
{{- end -}}
{{- $trust := include "kvferry.trust" $root | fromYaml -}}
env:
  - name: KVFERRY_ADVERTISE
    valueFrom: {fieldRef: {fieldPath: status.podIP}}
  {{- range $name, $value := $settings }}
  - {name: KVFERRY_{{ $name }}, value: {{ quote $value }}}
  {{- end }}
  {{- toYaml $trust.env | nindent 2 }}
ports:
  - {name: kvferry, containerPort: {{ int .ports.control }}}
  {{- range $index := until $agents }}
  - name: {{ include "kvferry.metricsPort" $index }}
    containerPort: {{ add $root.Values.ports.http $index }}
  {{- end }}
{{- include "kvferry.given" (pick $trust "volumeMounts") }}
{{- end -}}
{{- end -}}

{{/* The sidecar, but for what "kvferry.agent" has: (list $ WITH_CUDA) */}}
{{- define "kvferry.sidecar" -}}
{{- $root := first . -}}
{{- $drain := $root.Values.drain -}}
name: kvferry
image: {{ include "kvferry.image" . | quote }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
restartPolicy: Always
command: [kvferry, serve, --socket, /run/kvferry/agent.sock]
env:
  {{- /* The engine may be any user. Only it and the sidecar mount the socket's volume. */}}
  - {name: KVFERRY_SOCKET_MODE, value: "0666"}
  - {name: KVFERRY_GRACE, value: {{ int $drain.timeoutSeconds | quote }}}
volumeMounts:
  - {name: kvferry-socket, mountPath: /run/kvferry}
resources: {{ include "kvferry.withRdma" (list $root $root.Values.sidecar.resources) }}
securityContext:
  {{- include "kvferry.securityContextWith" $root.Values.sidecar.securityContext | nindent 2 }}
startupProbe:
  httpGet: {path: /healthz, port: kvferry-http}
  periodSeconds: 1
  timeoutSeconds: 3
  failureThreshold: 60
readinessProbe:
  httpGet: {path: /readyz, port: kvferry-http}
  periodSeconds: 2
  timeoutSeconds: 3
{{- /*
The kubelet also runs the engine's preStop hook when it restarts the engine alone, which leaves the
sidecar drained in a pod that goes on. So one that is unready for longer than a drain is restarted.
*/}}
livenessProbe:
  httpGet: {path: /readyz, port: kvferry-http}
  periodSeconds: 5
  timeoutSeconds: 3
  failureThreshold: {{ add (div $drain.timeoutSeconds 5) 3 }}
{{- end -}}

{{/* What the engine's container needs in order to use the sidecar: the argument is its user. */}}
{{- define "kvferry.client" -}}
env:
  - {name: KVFERRY_SIDECAR, value: /run/kvferry/agent.sock}
  - {name: KVFERRY_SIDECAR_USER, value: {{ int64 . | quote }}}
volumeMounts:
  - {name: kvferry-socket, mountPath: /run/kvferry}
{{- end -}}

{{/*
A native sidecar gets SIGTERM only once the engine has exited, and by then the pages are gone. The
engine gets its own once its preStop hook has returned, so that hook drains the sidecar. An embedded
agent is drained by its engine, on SIGTERM.
*/}}
{{- define "kvferry.preStop" -}}
{{- $drain := .Values.drain -}}
exec:
  command:
    - sh
    - -c
    - sleep {{ int $drain.delaySeconds }}
      {{- if eq .Values.mode "sidecar" -}}
      ; exec kvferry drain --socket /run/kvferry/agent.sock --timeout {{ int $drain.timeoutSeconds }}
      {{- end }}
{{- end -}}

{{/* (list $ POD_SECURITY_CONTEXT) */}}
{{- define "kvferry.tlsVolume" -}}
name: kvferry-tls
secret:
  secretName: {{ include "kvferry.tlsSecret" (first .) | quote }}
  {{- /* 0440 or 0444: the files are root's unless the pod has an fsGroup. */}}
  defaultMode: {{ ternary 288 292 (hasKey (last . | default dict) "fsGroup") }}
{{- end -}}
