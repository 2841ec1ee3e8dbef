{{/* Short enough for the longest suffix. A Service's name must start with a letter and have no dot. */}}
{{- define "cil.name" -}}
{{- $name := printf "cil-%s" .Release.Name -}}
{{- if or (gt (len $name) 40) (contains "." $name) -}}
{{- $name = printf "%s-%s" ($name | replace "." "-" | trunc 33) (sha256sum $name | trunc 6) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{- define "cil.labels" -}}
app.kubernetes.io/name: cil
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes (list $ role). */}}
{{- define "cil.roleLabels" -}}
{{ include "cil.labels" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "cil.secretName" -}}
{{ .Values.existingSecret | default (include "cil.name" .) }}
{{- end }}

{{/* "http" or "https". The values of an earlier release, which --reuse-values keeps, have no `tls`. */}}
{{- define "cil.scheme" -}}
{{ ternary "http" "https" (dig "insecure" false (.Values.tls | default dict)) }}
{{- end }}

{{- define "cil.tlsSecretName" -}}
{{ dig "existingSecret" "" (.Values.tls | default dict) | default (print (include "cil.name" .) "-tls") }}
{{- end }}

{{/* Prometheus's `job` label for this run. */}}
{{- define "cil.job" -}}
{{ .Release.Namespace }}/{{ .Release.Name }}
{{- end }}

{{- define "cil.claim" -}}
accessModes: [{{ .mode | default "ReadWriteOnce" }}]
{{- with .className }}
storageClassName: {{ quote . }}
{{- end }}
resources:
  requests:
    storage: {{ quote .size }}
{{- end }}

{{/* The learner's values, with what its GPU needs. */}}
{{- define "cil.learnerValues" -}}
{{- $learner := deepCopy .Values.learner -}}
{{- if $learner.gpus -}}
{{- $_ := mergeOverwrite $learner (dict "resources" (dict "limits" (dict "nvidia.com/gpu" $learner.gpus))) -}}
{{- $_ := set $learner "tolerations" (append $learner.tolerations (dict "key" "nvidia.com/gpu" "operator" "Exists")) -}}
{{- end -}}
{{- toJson $learner -}}
{{- end }}

{{/* The last arguments of a learner or a study. */}}
{{- define "cil.runArgs" -}}
{{- $args := list (printf "--out=/data/%s" (.Values.folder | default .Values.run)) -}}
{{- $args = append $args (ternary "--device=cpu" "--device=cuda" (empty .Values.learner.gpus)) -}}
{{- range .Values.set -}}
{{- $args = append $args (print "--set=" .) -}}
{{- end -}}
{{- concat $args (list "--" .Values.run) | toJson -}}
{{- end }}

{{- define "cil.failurePolicy" -}}
rules:
  - action: Ignore
    onPodConditions: [{ type: DisruptionTarget, status: "True" }]
  # A bad config fails every time.
  - action: FailJob
    onExitCodes: { operator: In, values: [2] }
{{- end }}

{{/* A pod template. Takes root, role, values (the role's), args, and optionally grpcPort, claim, spec and command. */}}
{{- define "cil.pod" -}}
{{- $all := .root.Values -}}
{{- $name := include "cil.name" .root -}}
{{- $hasEnvironments := ne .role "replay" -}}
{{- $serves := has .role (list "learner" "actor" "replay") -}}
{{- $scheme := include "cil.scheme" .root | upper -}}
{{- $hasTls := and $serves (eq $scheme "HTTPS") -}}
metadata:
  labels: {{- include "cil.roleLabels" (list .root .role) | nindent 4 }}
  {{- if $hasEnvironments }}
  annotations:
    checksum/files: {{ toJson $all.files | sha256sum | quote }}
  {{- end }}
spec:
  {{- with .spec }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
  {{- range $key, $value := pick .values "nodeSelector" "tolerations" "affinity" "runtimeClassName" }}
  {{- if $value }}
  {{ $key }}: {{ toJson $value }}
  {{- end }}
  {{- end }}
  {{- with $all.images.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: { type: RuntimeDefault }
  containers:
    - name: {{ .role }}
      image: {{ list (trimSuffix "/" $all.images.registry) (printf "cil-%s:%s" (ternary .role "learner" $serves) $all.images.tag) | compact | join "/" | quote }}
      imagePullPolicy: {{ $all.images.pullPolicy }}
      {{- with .command }}
      command: {{ toJson . }}
      {{- end }}
      args:
        {{- if and $hasEnvironments (not .command) }}
        - {{ .role }}
        {{- end }}
        {{- if eq .role "study" }}
        - --part=$(PART)
        {{- end }}
        {{- if $serves }}
        - --http=0.0.0.0:9100
        - --token-file=/secrets/token
        {{- end }}
        {{- if $hasTls }}
        - --tls-ca=/tls/ca.crt
        - --tls-cert=/tls/tls.crt
        - --tls-key=/tls/tls.key
        {{- else if $serves }}
        - --insecure
        {{- end }}
        {{- with .grpcPort }}
        - --listen=0.0.0.0:{{ . }}
        {{- end }}
        {{- /* Kubernetes would expand $(NAME). */}}
        {{- range .args }}
        - {{ replace "$" "$$" . | toJson }}
        {{- end }}
      env:
        - { name: CIL_LOG, value: {{ quote $all.log.level }} }
        - { name: CIL_LOG_FORMAT, value: {{ quote $all.log.format }} }
        {{- if eq .role "study" }}
        - name: PART
          valueFrom:
            fieldRef: { fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']" }
        {{- end }}
      {{- if $serves }}
      ports:
        - { name: http, containerPort: 9100 }
        {{- with .grpcPort }}
        - { name: grpc, containerPort: {{ . }} }
        {{- end }}
      startupProbe:
        httpGet: { path: /healthz, port: http, scheme: {{ $scheme }} }
        periodSeconds: 2
        failureThreshold: 150
      livenessProbe:
        httpGet: { path: /healthz, port: http, scheme: {{ $scheme }} }
        timeoutSeconds: 5
        failureThreshold: 6
      readinessProbe:
        httpGet: { path: /readyz, port: http, scheme: {{ $scheme }} }
        periodSeconds: 3
        timeoutSeconds: 3
      {{- end }}
      resources: {{ toJson .values.resources }}
      terminationMessagePolicy: FallbackToLogsOnError
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: { drop: [ALL] }
      volumeMounts:
        {{- if $serves }}
        - { name: secrets, mountPath: /secrets, readOnly: true }
        {{- end }}
        {{- if $hasTls }}
        - { name: tls, mountPath: /tls, readOnly: true }
        {{- end }}
        {{- if ne .role "actor" }}
        - { name: data, mountPath: /data }
        {{- end }}
        {{- if $hasEnvironments }}
        - { name: files, mountPath: /workspace, readOnly: true }
        - { name: tmp, mountPath: /tmp }
        {{- end }}
  volumes:
    {{- if $serves }}
    - name: secrets
      secret:
        secretName: {{ include "cil.secretName" .root | quote }}
        items: [{ key: token, path: token }]
        defaultMode: 0440
    {{- end }}
    {{- if $hasTls }}
    - name: tls
      secret:
        secretName: {{ include "cil.tlsSecretName" .root | quote }}
        defaultMode: 0440
    {{- end }}
    {{- with .claim }}
    - { name: data, persistentVolumeClaim: { claimName: {{ . }} } }
    {{- end }}
    {{- if $hasEnvironments }}
    - { name: files, configMap: { name: {{ $name }}-files } }
    - { name: tmp, emptyDir: {} }
    {{- end }}
{{- end }}
