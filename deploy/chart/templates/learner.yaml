{{- if not .Values.study.parts }}
{{- $name := include "cil.name" . }}
{{- $learner := include "cil.learnerValues" . | fromJson }}
{{- $args := ternary (list "--stay") list $learner.stay }}
{{- range until (int .Values.replay.shards) }}
{{- $args = append $args (printf "--replay=%s://%s-replay-%d.%s-replay.%s.svc:7071" (include "cil.scheme" $) $name . $name $.Release.Namespace) }}
{{- end }}
{{- $args = concat $args (include "cil.runArgs" . | fromJsonArray) }}
{{- $spec := dict "restartPolicy" (ternary "Always" "Never" $learner.stay) "terminationGracePeriodSeconds" (int $learner.terminationGracePeriodSeconds) }}
{{- $pod := include "cil.pod" (dict "root" . "role" "learner" "values" $learner "args" $args "grpcPort" 7070 "claim" (print $name "-runs") "spec" $spec) }}
{{- if $learner.stay }}
# A learner that stays exits with 0 when it is evicted, which would complete a Job.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-learner
  labels: {{- include "cil.roleLabels" (list . "learner") | nindent 4 }}
spec:
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: {{- include "cil.roleLabels" (list . "learner") | nindent 6 }}
{{- else }}
apiVersion: batch/v1
kind: Job
metadata:
  # A Job cannot be changed, so a change makes another one, which resumes the run.
  name: {{ $name }}-learner-{{ print $pod $learner.backoffLimit | sha256sum | trunc 6 }}
  labels: {{- include "cil.roleLabels" (list . "learner") | nindent 4 }}
spec:
  backoffLimit: {{ int $learner.backoffLimit }}
  podFailurePolicy: {{- include "cil.failurePolicy" . | nindent 4 }}
{{- end }}
  template: {{- $pod | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-learner
  labels: {{- include "cil.roleLabels" (list . "learner") | nindent 4 }}
spec:
  selector: {{- include "cil.roleLabels" (list . "learner") | nindent 4 }}
  ports:
    - { name: grpc, port: 7070, targetPort: grpc }
    - { name: http, port: 9100, targetPort: http }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}-runs
  labels: {{- include "cil.roleLabels" (list . "learner") | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec: {{- include "cil.claim" $learner.storage | nindent 2 }}
{{- end }}
