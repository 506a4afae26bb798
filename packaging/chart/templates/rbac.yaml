{{- if .Values.rbac.create -}}
{{- /* These names are cluster-wide, and two namespaces may have a release of the same name. */ -}}
{{- $name := printf "%s:%s" .Release.Namespace (include "tailfwd.name" .) -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "tailfwd.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods, namespaces]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "tailfwd.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "tailfwd.serviceAccount" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
