{{- if not .Values.study.parts }}
{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "cil.name" . }}
  labels: {{- include "cil.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "cil.labels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 7070 }, { port: 7071 }]
      from:
        - podSelector:
            matchLabels: {{- include "cil.labels" . | nindent 14 }}
    {{- /* An empty `from` would admit everyone. */}}
    {{- with .Values.networkPolicy.httpFrom }}
    - ports: [{ port: 9100 }]
      from: {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
