{{- $name := include "cil.name" . }}
{{- $secretName := print $name "-tls" }}
{{- if and (not .Values.study.parts) (eq (include "cil.scheme" .) "https") (eq (include "cil.tlsSecretName" .) $secretName) }}
{{- $installed := lookup "v1" "Secret" .Release.Namespace $secretName }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $secretName }}
  labels: {{- include "cil.labels" . | nindent 4 }}
type: kubernetes.io/tls
{{- if $installed }}
# An upgrade keeps the certificates.
data: {{ toJson $installed.data }}
{{- else }}
{{- $days := 3650 }}
{{- $learner := print $name "-learner" }}
{{- $hosts := list $learner (printf "%s.%s.svc" $learner .Release.Namespace) (printf "*.%s-replay.%s.svc" $name .Release.Namespace) "localhost" }}
{{- $authority := genCA "cil authority" $days }}
{{- $server := genSignedCert "cil" (list "127.0.0.1") $hosts $days $authority }}
data:
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $server.Cert }}
  tls.key: {{ b64enc $server.Key }}
{{- end }}
{{- end }}
