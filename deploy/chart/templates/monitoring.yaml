{{- if not .Values.study.parts }}
{{- $name := include "cil.name" . }}
{{- $labels := merge (include "cil.labels" . | fromYaml) .Values.monitoring.labels }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{- include "cil.labels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      {{- if eq (include "cil.scheme" .) "https" }}
      scheme: https
      tlsConfig:
        # Every role has the same certificate, and Prometheus addresses pods by IP.
        serverName: {{ $name }}-learner
        ca:
          secret: { name: {{ include "cil.tlsSecretName" . | quote }}, key: ca.crt }
      {{- end }}
      # A learner that ends waits at most 35 s for its last scrape.
      interval: 15s
      relabelings:
        - { action: replace, targetLabel: role, sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component] }
        - { action: replace, targetLabel: job, replacement: {{ include "cil.job" . | quote }} }
        - { action: replace, targetLabel: release, replacement: {{ quote .Release.Name }} }
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml" | replace "job=\"cil\"" (printf "job=%q" (include "cil.job" .)) | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  labels: {{ merge (dict "grafana_dashboard" "1") $labels | toJson }}
data:
  cil.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
{{- end }}
