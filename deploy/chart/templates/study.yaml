{{- if .Values.study.parts }}
{{- $name := include "cil.name" . }}
{{- $claim := print $name "-study" }}
{{- $parts := int .Values.study.parts }}
{{- $learner := include "cil.learnerValues" . | fromJson }}
{{- $args := prepend (include "cil.runArgs" . | fromJsonArray) (printf "--parts=%d" $parts) }}
{{- $spec := dict "restartPolicy" "Never" "terminationGracePeriodSeconds" (int $learner.terminationGracePeriodSeconds) }}
{{- $pod := include "cil.pod" (dict "root" . "role" "study" "values" $learner "args" $args "claim" $claim "spec" $spec) }}
apiVersion: batch/v1
kind: Job
metadata:
  # A Job cannot be changed, so a change makes another one, which resumes the study.
  name: {{ $name }}-study-{{ print $pod $learner.backoffLimit | sha256sum | trunc 6 }}
  labels: {{- include "cil.roleLabels" (list . "study") | nindent 4 }}
spec:
  completionMode: Indexed
  completions: {{ $parts }}
  parallelism: {{ int .Values.study.parallelism | default $parts }}
  # A part that keeps failing leaves the others to finish.
  backoffLimitPerIndex: {{ int $learner.backoffLimit }}
  podFailurePolicy: {{- include "cil.failurePolicy" . | nindent 4 }}
  template: {{- $pod | nindent 4 }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $claim }}
  labels: {{- include "cil.roleLabels" (list . "study") | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec: {{- include "cil.claim" (set $learner.storage "mode" (ternary "ReadWriteMany" "" (gt $parts 1))) | nindent 2 }}
{{- if .Values.study.reader }}
{{- $small := dict "resources" (dict "requests" (dict "cpu" "10m" "memory" "16Mi")) }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}-reader
  labels: {{- include "cil.roleLabels" (list . "reader") | nindent 4 }}
spec:
  serviceName: {{ $name }}-reader
  selector:
    matchLabels: {{- include "cil.roleLabels" (list . "reader") | nindent 6 }}
  template:
    {{- include "cil.pod" (dict "root" . "role" "reader" "values" $small "command" (list "sleep") "args" (list "infinity") "claim" $claim "spec" (dict "terminationGracePeriodSeconds" 1)) | nindent 4 }}
{{- end }}
{{- end }}
