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
      - {series: 'tailfwd_gaps_of_unknown_size_total{plugin_id="a"}', values: 0x5 1x30}
    alert_rule_test:
      - {alertname: TailfwdGapOfUnknownSize, eval_time: 5m}
      - alertname: TailfwdGapOfUnknownSize
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, plugin_id: a}
            exp_annotations: {summary: "A log of a may have a gap; see tailfwd status --since 1h"}
  - interval: 1m
    input_series:
      - {series: 'tailfwd_dropped_events_total{plugin_id="a", reason="unparsed"}', values: 0+9x30}
      - {series: 'tailfwd_dropped_events_total{plugin_id="a", reason="overflow"}', values: 0x5 9x30}
    alert_rule_test:
      - {alertname: TailfwdEventsDropped, eval_time: 5m}
      - alertname: TailfwdEventsDropped
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, plugin_id: a, reason: overflow}
            exp_annotations: {summary: "a drops events as overflow"}
  - interval: 1m
    input_series:
      - {series: 'tailfwd_events_total{plugin_id="a", step="received"}', values: 0+9x30}
      - {series: 'tailfwd_events_total{plugin_id="rejected", step="received"}', values: 0+9x30}
      - {series: 'tailfwd_events_total{plugin_id="a", step="set_aside"}', values: 0x5 9x30}
    alert_rule_test:
      - {alertname: TailfwdEventsSetAside, eval_time: 5m}
      - alertname: TailfwdEventsSetAside
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, plugin_id: a, step: set_aside}
            exp_annotations: {summary: "Events become dead letters in a; see tailfwd status"}
  - interval: 1h
    input_series:
      - {series: 'tailfwd_dead_letter_events{reason="unparsed"}', values: 9x50}
      - {series: 'tailfwd_dead_letter_events{reason="out_of_retries"}', values: 0 4400x48 0}
    alert_rule_test:
      - {alertname: TailfwdDeadLettersUndelivered, eval_time: 50h}
      - alertname: TailfwdDeadLettersUndelivered
        eval_time: 49h
        exp_alerts:
          - exp_labels: {severity: critical, reason: out_of_retries}
            exp_annotations:
              summary: "Undelivered events are kept as dead letters (out_of_retries); see tailfwd status"
  - interval: 1m
    input_series:
      - {series: tailfwd_config_last_reload_successful, values: 1 0x30}
    alert_rule_test:
      - {alertname: TailfwdReloadFailed, eval_time: 5m}
      - alertname: TailfwdReloadFailed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A reload failed, so the old configuration is in use; see tailfwd status"}
  # `gone` is forgotten at a restart of its aggregator, and `moved` goes on sending to another one.
  - interval: 1m
    input_series:
      - series: 'tailfwd_sender_last_event_timestamp_seconds{job="j", instance="a", type="forward", sender="gone"}'
        values: 0x10 stale
      - series: 'tailfwd_sender_last_event_timestamp_seconds{job="j", instance="a", type="forward", sender="moved"}'
        values: 0x70
      - series: 'tailfwd_sender_last_event_timestamp_seconds{job="j", instance="b", type="forward", sender="moved"}'
        values: 0+60x70
      - series: 'tailfwd_sender_last_event_timestamp_seconds{job="j", instance="a", type="forward", sender="other"}'
        values: 0x70
      - series: 'tailfwd_sender_last_event_timestamp_seconds{job="j", instance="a", type="http", sender="browser"}'
        values: 0x70
    alert_rule_test:
      - {alertname: TailfwdSenderSilent, eval_time: 60m}
      - alertname: TailfwdSenderSilent
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, job: j, sender: gone}
            exp_annotations: {summary: "gone has sent no events for an hour"}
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
