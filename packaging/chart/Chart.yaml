apiVersion: v2
name: tailfwd
description: A log agent on each node, which runs Fluentd configurations
type: application
version: 0.2.0
appVersion: 0.2.0
