apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "cil.name" . }}-files
  labels: {{- include "cil.labels" . | nindent 4 }}
data: {{ toJson .Values.files }}
