{{- if not .Values.study.parts }}
{{- if not .Values.existingSecret }}
{{- $name := include "cil.name" . }}
{{- $installed := lookup "v1" "Secret" .Release.Namespace $name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "cil.labels" . | nindent 4 }}
data:
  # An upgrade keeps the token.
  token: {{ dig "data" "token" (randAlphaNum 48 | b64enc) $installed | quote }}
{{- end }}
{{- end }}
