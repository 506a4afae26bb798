{{- if ne (len (compact (list .Values.forward.host .Values.output .Values.existingConfigMap))) 1 }}
{{- fail "set exactly one of forward.host, output and existingConfigMap" }}
{{- end }}
{{- if not .Values.existingConfigMap -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "tailfwd.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tailfwd.labels" . | nindent 4 }}
data:
  {{ .Values.configFile }}: |
    <system>
      root_dir /var/lib/tailfwd
    </system>
    {{- if .Values.metrics.enabled }}

    <source>
      @type prometheus
      @id metrics
      bind "#{ENV['POD_IP']}"
      port {{ .Values.metrics.port }}
    </source>
    {{- end }}

    <source>
      @type tail
      @id containers
      path /var/log/containers/*.log
      # The agent's own log, whose warnings could otherwise cause further warnings.
      exclude_path "/var/log/containers/#{ENV['POD_NAME']}_{{ .Release.Namespace }}_*.log"
      pos_file /var/lib/tailfwd/containers.pos
      read_from_head true
      tag kubernetes.*
      <parse>
        @type multi_format
        # containerd and CRI-O
        <pattern>
          format cri
        </pattern>
        # Docker
        <pattern>
          format json
          time_format %iso8601
        </pattern>
      </parse>
    </source>

    # The runtimes split long lines. containerd and CRI-O mark each part but the last with P.
    <filter kubernetes.**>
      @type concat
      @id join_cri
      key message
      partial_key logtag
      partial_value P
      stream_identity_key stream
      separator ""
      use_first_timestamp true
    </filter>

    # Docker ends only the last part with a newline.
    <filter kubernetes.**>
      @type concat
      @id join_docker
      key log
      multiline_end_regexp /\n\z/
      stream_identity_key stream
      separator ""
      use_first_timestamp true
    </filter>

    <filter kubernetes.**>
      @type kubernetes_metadata
      @id metadata
    </filter>
{{ if .Values.output }}
    {{- .Values.output | trim | nindent 4 }}
{{- else }}
    <match kubernetes.**>
      @type forward
      @id forward
      require_ack_response true
      <server>
        host {{ .Values.forward.host }}
        port {{ .Values.forward.port }}
      </server>
      # On disk, since kubelet may delete a log before the destination is back.
      <buffer>
        @type file
        chunk_limit_size 8m
        total_limit_size 2g
        flush_interval 1s
        retry_forever true
        retry_max_interval 30s
      </buffer>
    </match>
{{- end }}
{{- end }}
