{{- if not .Values.study.parts }}
{{- $name := include "cil.name" . }}
{{- $autoscaling := .Values.actors.autoscaling }}
{{- $args := list "--stay" (printf "--learner=%s://%s-learner:7070" (include "cil.scheme" .) $name) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-actor
  labels: {{- include "cil.roleLabels" (list . "actor") | nindent 4 }}
spec:
  {{- if not $autoscaling.enabled }}
  replicas: {{ int .Values.actors.replicas }}
  {{- end }}
  # Old and new environments must not play in one run.
  strategy: { type: Recreate }
  selector:
    matchLabels: {{- include "cil.roleLabels" (list . "actor") | nindent 6 }}
  template:
    {{- include "cil.pod" (dict "root" . "role" "actor" "values" .Values.actors "args" $args) | nindent 4 }}
{{- if $autoscaling.enabled }}
{{- if gt (int $autoscaling.minReplicas) (int $autoscaling.maxReplicas) }}
{{- fail "actors.autoscaling.minReplicas is above maxReplicas" }}
{{- end }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}-actor
  labels: {{- include "cil.roleLabels" (list . "actor") | nindent 4 }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: {{ $name }}-actor }
  minReplicas: {{ int $autoscaling.minReplicas }}
  maxReplicas: {{ int $autoscaling.maxReplicas }}
  metrics:
    # One pod for each actor that the learner wants.
    - type: External
      external:
        metric:
          name: cil_actors_wanted
          selector:
            matchLabels: { release: {{ quote .Release.Name }} }
        target: { type: AverageValue, averageValue: "1" }
{{- end }}
{{- end }}
