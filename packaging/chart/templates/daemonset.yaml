apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "tailfwd.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tailfwd.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "tailfwd.labels" . | nindent 6 }}
  # Two pods on one node cannot share the state folder.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 10%
  minReadySeconds: 10
  template:
    metadata:
      labels:
        {{- include "tailfwd.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "tailfwd.serviceAccount" . }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      {{- range $key := list "priorityClassName" "nodeSelector" "affinity" "tolerations" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: tailfwd
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            {{- prepend .Values.extraArgs "--watch-config" | toYaml | nindent 12 }}
          env:
            - name: FLUENTD_CONF
              value: {{ .Values.configFile | quote }}
            # For the subcommands that `kubectl exec` runs.
            - name: FLUENT_CONF
              value: {{ print "/fluentd/etc/" .Values.configFile | quote }}
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: K8S_NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- if .Values.metrics.enabled }}
          ports:
            - name: metrics
              containerPort: {{ .Values.metrics.port }}
          {{- end }}
          # `--ping` succeeds whenever the agent responds. A plain `status` and /health fail during a destination's
          # outage, which must neither restart the pod nor block a rollout.
          startupProbe:
            exec:
              command: [/usr/bin/tailfwd, status, --ping]
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            exec:
              command: [/usr/bin/tailfwd, status, --ping]
            periodSeconds: 60
            timeoutSeconds: 15
            failureThreshold: 3
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - name: config
              mountPath: /fluentd/etc
              readOnly: true
            - name: state
              mountPath: /var/lib/tailfwd
            - name: logs
              mountPath: /var/log
              readOnly: {{ not .Values.hostPaths.varLogWritable }}
            {{- with .Values.hostPaths.dockerContainers }}
            - name: docker-logs
              mountPath: {{ quote . }}
              readOnly: true
            {{- end }}
            - name: tmp
              mountPath: /tmp
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ .Values.existingConfigMap | default (include "tailfwd.name" .) }}
        - name: state
          hostPath:
            path: {{ .Values.hostPaths.state | default (printf "/var/lib/tailfwd/%s/%s" .Release.Namespace .Release.Name) | quote }}
            type: DirectoryOrCreate
        - name: logs
          hostPath:
            path: /var/log
            type: Directory
        {{- with .Values.hostPaths.dockerContainers }}
        - name: docker-logs
          hostPath:
            path: {{ quote . }}
            type: DirectoryOrCreate
        {{- end }}
        - name: tmp
          emptyDir: {}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
