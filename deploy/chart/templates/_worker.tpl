{{/* A prefill or decode pod, before it has an agent: (dict chart role engine claim) */}}
{{- define "kvferry.worker" -}}
{{- $root := .chart -}}
{{- $engine := .engine -}}

{{- $container := include "kvferry.given" (pick $engine "command" "args" "env" "envFrom" "resources" "startupProbe" "readinessProbe" "livenessProbe" "securityContext" "volumeMounts") | fromYaml -}}
{{- $container = merge $container (dict
      "name" "engine"
      "image" ($engine.image | default (include "kvferry.image" (list $root false)))
      "imagePullPolicy" $root.Values.image.pullPolicy
      "ports" (list (dict "name" "http" "containerPort" $engine.port))) -}}
{{- $env := list (dict "name" "ENGINE_PORT" "value" (int $engine.port | toString)) -}}
{{- if eq .role "decode" -}}
{{- $env = append $env (dict "name" "PREFILL_URL" "value" (include "kvferry.url" (list $root "prefill"))) -}}
{{- end -}}
{{- with $root.Values.model }}{{ $env = append $env (dict "name" "MODEL" "value" .) }}{{ end -}}
{{- $texts := toJson (list $engine.command $engine.args) -}}
{{- if and $root.Values.model (not (contains "$(MODEL)" $texts)) -}}
{{- fail (printf "model is set, but neither the command nor the args of %s say $(MODEL)" .role) -}}
{{- end -}}
{{- include "kvferry.extend" (list $container (dict "env" $env)) -}}

{{- /* Most programs need somewhere to write. */ -}}
{{- $mounted := list -}}
{{- range $engine.volumeMounts }}{{ $mounted = append $mounted .mountPath }}{{ end -}}
{{- if and $engine.securityContext.readOnlyRootFilesystem (not (has "/tmp" $mounted)) -}}
{{- include "kvferry.extend" (list $container (dict "volumeMounts" (list (dict "name" "kvferry-tmp" "mountPath" "/tmp")))) -}}
{{- include "kvferry.extend" (list $engine (dict "volumes" (list (dict "name" "kvferry-tmp" "emptyDir" dict)))) -}}
{{- end -}}

{{- $spec := include "kvferry.given" (set (pick $engine "volumes" "nodeSelector" "tolerations" "affinity") "securityContext" $engine.podSecurityContext) | fromYaml -}}
{{- if .claim -}}
{{- $_ := set $spec "resourceClaims" (list (dict "name" "gpus" "resourceClaimTemplateName" (printf "%s-%s" (include "kvferry.fullname" $root) .claim))) -}}
{{- $container = merge $container (dict "resources" (dict "claims" (list (dict "name" "gpus")))) -}}
{{- else if $engine.gpu.count -}}
{{- $container = merge $container (dict "resources" (dict "limits" (dict $engine.gpu.resource $engine.gpu.count))) -}}
{{- end -}}
{{- $spec = mergeOverwrite (include "kvferry.podDefaults" $root | fromYaml) $spec (omit $engine.podSpec "containers" "resourceClaims") -}}
{{- $_ := set $spec "containers" (list $container) -}}
{{- include "kvferry.extend" (list $spec (pick $engine.podSpec "containers" "resourceClaims")) -}}

{{- $labels := merge (include "kvferry.selector" (list $root .role) | fromYaml) $engine.podLabels -}}
{{- $metadata := include "kvferry.given" (dict "labels" $labels "annotations" $engine.podAnnotations) | fromYaml -}}
{{- toYaml (dict "metadata" $metadata "spec" $spec) -}}
{{- end -}}
