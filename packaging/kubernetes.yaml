# Generated from the chart by packaging/render-manifest. Set the image, and replace aggregator.invalid.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tailfwd
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: tailfwd
    app.kubernetes.io/instance: "tailfwd"
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: tailfwd
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: tailfwd
    app.kubernetes.io/instance: "tailfwd"
data:
  fluent.conf: |
    <system>
      root_dir /var/lib/tailfwd
    </system>
    <source>
      @type tail
      @id containers
      path /var/log/containers/*.log
      # The agent's own log, whose warnings could otherwise cause further warnings.
      exclude_path "/var/log/containers/#{ENV['POD_NAME']}_kube-system_*.log"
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
    <match kubernetes.**>
      @type forward
      @id forward
      require_ack_response true
      <server>
        host aggregator.invalid
        port 24224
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kube-system:tailfwd
  labels:
    app.kubernetes.io/name: tailfwd
    app.kubernetes.io/instance: "tailfwd"
rules:
  - apiGroups: [""]
    resources: [pods, namespaces]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kube-system:tailfwd
  labels:
    app.kubernetes.io/name: tailfwd
    app.kubernetes.io/instance: "tailfwd"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kube-system:tailfwd
subjects:
  - kind: ServiceAccount
    name: tailfwd
    namespace: "kube-system"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: tailfwd
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: tailfwd
    app.kubernetes.io/instance: "tailfwd"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: tailfwd
      app.kubernetes.io/instance: "tailfwd"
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
        app.kubernetes.io/name: tailfwd
        app.kubernetes.io/instance: "tailfwd"
    spec:
      serviceAccountName: tailfwd
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - operator: Exists
      containers:
        - name: tailfwd
          image: "tailfwd:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - --watch-config
          env:
            - name: FLUENTD_CONF
              value: "fluent.conf"
            # For the subcommands that `kubectl exec` runs.
            - name: FLUENT_CONF
              value: "/fluentd/etc/fluent.conf"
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
            limits:
              memory: 128Mi
            requests:
              cpu: 50m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
            runAsGroup: 0
            runAsUser: 0
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - name: config
              mountPath: /fluentd/etc
              readOnly: true
            - name: state
              mountPath: /var/lib/tailfwd
            - name: logs
              mountPath: /var/log
              readOnly: true
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: config
          configMap:
            name: tailfwd
        - name: state
          hostPath:
            path: "/var/lib/tailfwd/kube-system/tailfwd"
            type: DirectoryOrCreate
        - name: logs
          hostPath:
            path: /var/log
            type: Directory
        - name: tmp
          emptyDir: {}
