# For `promtool test rules`. Each alert is silent at the first time, and fires at the second.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'tailfwd_output_stuck_seconds{plugin_id="a"}', values: 0+60x30}
    alert_rule_test:
      - {alertname: TailfwdOutputStuck, eval_time: 5m}
      - alertname: TailfwdOutputStuck
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, plugin_id: a}
            exp_annotations: {summary: "a has delivered nothing for 5 minutes"}
  - interval: 1m
    input_series:
      - {series: 'tailfwd_buffer_bytes{plugin_id="a"}', values: 0+10x30}
      - {series: 'tailfwd_buffer_limit_bytes{plugin_id="a"}', values: 100x30}
    alert_rule_test:
      - {alertname: TailfwdBufferFilling, eval_time: 13m}
      - alertname: TailfwdBufferFilling
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, plugin_id: a}
            exp_annotations: {summary: "The buffer of a is over 80% full"}
  - interval: 1m
    input_series:
      - {series: 'tailfwd_server_up{server="s"}', values: 1 0x30}
    alert_rule_test:
      - {alertname: TailfwdServerDown, eval_time: 5m}
      - alertname: TailfwdServerDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, server: s}
            exp_annotations: {summary: "s takes no events"}
  - interval: 1m
    input_series:
      - {series: 'tailfwd_file_lag_bytes{path="/l"}', values: 1e8 3e8x30}
    alert_rule_test:
      - {alertname: TailfwdFileBehind, eval_time: 15m}
      - alertname: TailfwdFileBehind
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, path: /l}
            exp_annotations: {summary: "/l is over 256 MiB behind"}
  - interval: 1m
    input_series:
      - {series: 'tailfwd_file_unreadable{path="/l"}', values: 0 1x30}
    alert_rule_test:
      - {alertname: TailfwdFileUnreadable, eval_time: 5m}
      - alertname: TailfwdFileUnreadable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, path: /l}
            exp_annotations: {summary: "/l cannot be read"}
  - interval: 1m
    input_series:
      - {series: 'tailfwd_file_deleted_bytes{plugin_id="a", path="/l"}', values: 6e8x30}
      - {series: 'tailfwd_file_deleted_bytes{plugin_id="a", path="/m"}', values: 0 6e8x30}
    alert_rule_test:
      - {alertname: TailfwdDeletedFilesHeld, eval_time: 15m}
      - alertname: TailfwdDeletedFilesHeld
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, plugin_id: a}
            exp_annotations: {summary: "a holds over 1 GiB of deleted logs on disk"}
  - interval: 1m
    input_series:
      - {series: 'tailfwd_lost_bytes_total{plugin_id="a"}', values: 0x5 9x30}
    alert_rule_test:
      - {alertname: TailfwdBytesLost, eval_time: 25m}
      - alertname: TailfwdBytesLost
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, plugin_id: a}
            exp_annotations: {summary: "Logs of a vanished before they were read"}
  - interval: 1m
    input_series:
      - {series: 'tailfwd_dropped_events_total{plugin_id="a", reason="unparsed"}', values: 0x5 9x30}
    alert_rule_test:
      - {alertname: TailfwdEventsDropped, eval_time: 5m}
      - alertname: TailfwdEventsDropped
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, plugin_id: a, reason: unparsed}
            exp_annotations: {summary: "a drops events as unparsed"}
  - interval: 1m
    input_series:
      - {series: 'tailfwd_events_total{plugin_id="a", step="received"}', values: 0+9x30}
      - {series: 'tailfwd_events_total{plugin_id="rejected", step="received"}', values: 0x5 9x30}
    alert_rule_test:
      - {alertname: TailfwdEventsSetAside, eval_time: 5m}
      - alertname: TailfwdEventsSetAside
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, plugin_id: rejected, step: received}
            exp_annotations: {summary: "Events become dead letters in rejected; see tailfwd buffer ls"}
  - interval: 1m
    input_series:
      - {series: 'tailfwd_ruby_plugin_up{plugin_id="a", ruby_type="geoip"}', values: 1x5 0x30}
    alert_rule_test:
      - {alertname: TailfwdRubyPluginDown, eval_time: 10m}
      - alertname: TailfwdRubyPluginDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, plugin_id: a, ruby_type: geoip}
            exp_annotations: {summary: "The Ruby plugin geoip of a does not run"}
  - interval: 1m
    input_series:
      - {series: tailfwd_ruby_restarts_total, values: 0x5 1x5 4x30}
    alert_rule_test:
      - {alertname: TailfwdRubyRestarting, eval_time: 11m}
      - alertname: TailfwdRubyRestarting
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The process of the Ruby plugins keeps ending"}
