{{- with .Values.bench }}
{{- if .enabled }}
{{- $service := printf "%s-bench" (include "kvferry.fullname" $) }}
{{- $tls := ne $.Values.tls.source "none" }}
apiVersion: v1
kind: Service
metadata:
  {{- include "kvferry.metadata" (list $ "bench") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "kvferry.selector" (list $ "bench") | nindent 4 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- /* A Job cannot be changed, so each revision has its own. */}}
  {{- include "kvferry.metadata" (list $ (printf "bench-%d" $.Release.Revision)) | nindent 2 }}
    app.kubernetes.io/component: bench
spec:
  {{- /* Pod 0 listens until it is stopped. Pod 1 measures, and its success is the Job's. */}}
  completionMode: Indexed
  completions: 2
  parallelism: 2
  successPolicy:
    rules: [{succeededIndexes: "1"}]
  backoffLimit: 0
  activeDeadlineSeconds: {{ int .deadlineSeconds }}
  template:
    metadata:
      labels:
        {{- include "kvferry.selector" (list $ "bench") | nindent 8 }}
      {{- include "kvferry.given" (dict "annotations" .podAnnotations) | indent 6 }}
    spec:
      {{- include "kvferry.podDefaults" $ | nindent 6 }}
      {{- include "kvferry.given" (pick . "nodeSelector" "tolerations") | indent 6 }}
      subdomain: {{ $service }}
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{- include "kvferry.selector" (list $ "bench") | nindent 18 }}
      containers:
        - name: bench
          image: {{ include "kvferry.image" (list $ (hasKey (dig "resources" "limits" dict .) $.Values.engine.gpu.resource)) | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command:
            - bash
            - -c
            - |
              {{- if $tls }}
              files=/etc/kvferry/tls
              security="--tls-cert=$files/tls.crt --tls-key=$files/tls.key --tls-ca=$files/ca.crt"
              name=--tls-server-name={{ $.Values.tls.serverName }}
              {{- else }}
              security=--insecure name=
              {{- end }}
              port={{ int $.Values.ports.control }}
              if [ "$JOB_COMPLETION_INDEX" = 0 ]; then
                exec kvferry bench --listen "{{ $.Values.agent.listenHost }}:$port" $security
              fi
              host={{ $service }}-{{ $.Release.Revision }}-0.{{ $service }}
              echo "Waiting for $host"
              until timeout 5 bash -c ": </dev/tcp/$host/$port" 2>/dev/null; do sleep 1; done
              exec kvferry bench "$@" --connect "$host:$port" $security $name
            - bench
          {{- include "kvferry.given" (pick . "args") | indent 10 }}
          resources: {{ include "kvferry.withRdma" (list $ .resources) }}
          securityContext:
            {{- include "kvferry.securityContext" $ | nindent 12 }}
          {{- if $tls }}
          volumeMounts:
            - {name: kvferry-tls, mountPath: /etc/kvferry/tls, readOnly: true}
      volumes:
        - {{ include "kvferry.tlsVolume" (list $ dict) | fromYaml | toJson }}
          {{- end }}
{{- end }}
{{- end }}
