{{- if not .Values.study.parts }}
{{- $name := include "cil.name" . }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}-replay
  labels: {{- include "cil.roleLabels" (list . "replay") | nindent 4 }}
spec:
  serviceName: {{ $name }}-replay
  replicas: {{ int .Values.replay.shards }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "cil.roleLabels" (list . "replay") | nindent 6 }}
  template:
    {{- include "cil.pod" (dict "root" . "role" "replay" "values" .Values.replay "args" (list "--dir=/data") "grpcPort" 7071) | nindent 4 }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec: {{- include "cil.claim" .Values.replay.storage | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-replay
  labels: {{- include "cil.roleLabels" (list . "replay") | nindent 4 }}
spec:
  clusterIP: None
  # The other roles try again by themselves, and DNS would cache a missing name.
  publishNotReadyAddresses: true
  selector: {{- include "cil.roleLabels" (list . "replay") | nindent 4 }}
  ports:
    - { name: grpc, port: 7071, targetPort: grpc }
{{- end }}
