{{- define "tailfwd.name" -}}
{{ contains "tailfwd" .Release.Name | ternary .Release.Name (printf "%s-tailfwd" .Release.Name) }}
{{- end }}

{{- define "tailfwd.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "tailfwd.name" .) }}
{{- end }}

{{- define "tailfwd.labels" -}}
app.kubernetes.io/name: tailfwd
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}
