{{- $tls := .Values.tls }}
{{- $name := include "kvferry.fullname" . }}
{{- if eq $tls.source "generated" }}
{{- $old := lookup "v1" "Secret" .Release.Namespace (include "kvferry.tlsSecret" .) }}
{{- $data := $old.data }}
{{- if ne (dig "metadata" "annotations" "kvferry/server-name" "" $old) $tls.serverName }}
{{- /* The authority's key is not kept, so it can sign nothing else. */}}
{{- $authority := genCA (printf "%s authority" $name) 3650 }}
{{- $leaf := genSignedCert $name nil (list $tls.serverName) 3650 $authority }}
{{- $data = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $leaf.Cert) "tls.key" (b64enc $leaf.Key) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "kvferry.metadata" (list . "tls") | nindent 2 }}
  annotations:
    kvferry/server-name: {{ quote $tls.serverName }}
type: kubernetes.io/tls
data:
  {{- toYaml $data | nindent 2 }}

{{- else if eq $tls.source "cert-manager" }}
{{- if not (.Capabilities.APIVersions.Has "cert-manager.io/v1") }}
{{- fail "tls.source=cert-manager needs cert-manager in the cluster (with helm template, pass --api-versions cert-manager.io/v1)" }}
{{- end }}
{{- if not $tls.certManager.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "kvferry.metadata" (list . "root") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "kvferry.metadata" (list . "authority") | nindent 2 }}
spec:
  isCA: true
  commonName: {{ $name }} authority
  secretName: {{ $name }}-authority
  duration: 87600h
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: {{ $name }}-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "kvferry.metadata" (list . "authority") | nindent 2 }}
spec:
  ca: {secretName: {{ $name }}-authority}
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "kvferry.metadata" (list . "") | nindent 2 }}
spec:
  secretName: {{ include "kvferry.tlsSecret" . }}
  commonName: {{ quote $tls.serverName }}
  dnsNames: [{{ quote $tls.serverName }}]
  usages: [digital signature, server auth, client auth]
  duration: {{ $tls.certManager.duration }}
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {{ $tls.certManager.issuerRef | default (dict "kind" "Issuer" "name" (printf "%s-authority" $name)) | toJson }}
{{- end }}
