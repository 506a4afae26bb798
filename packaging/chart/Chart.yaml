apiVersion: v2
name: tailfwd
description: A log agent on each node, which runs Fluentd configurations
type: application
version: 0.1.0
appVersion: 0.1.0
