# Alert rules for the metrics of tailfwd's `prometheus` input. Name this file under `rule_files`.
groups:
  - name: tailfwd
    rules:
      - alert: TailfwdOutputStuck
        expr: tailfwd_output_stuck_seconds > 300
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.plugin_id }} has delivered nothing for 5 minutes"}
      - alert: TailfwdBufferFilling
        expr: tailfwd_buffer_bytes / tailfwd_buffer_limit_bytes > 0.8
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The buffer of {{ $labels.plugin_id }} is over 80% full"}
      - alert: TailfwdServerDown
        expr: tailfwd_server_up == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.server }} takes no events"}
      - alert: TailfwdFileBehind
        expr: tailfwd_file_lag_bytes > 256 * 1024 * 1024
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.path }} is over 256 MiB behind"}
      - alert: TailfwdFileUnreadable
        expr: tailfwd_file_unreadable == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.path }} cannot be read"}
      - alert: TailfwdDeletedFilesHeld
        expr: sum without (path) (tailfwd_file_deleted_bytes) > 1024 * 1024 * 1024
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.plugin_id }} holds over 1 GiB of deleted logs on disk"}
      - alert: TailfwdBytesLost
        expr: increase(tailfwd_lost_bytes_total[15m]) > 0
        labels: {severity: critical}
        annotations: {summary: "Logs of {{ $labels.plugin_id }} vanished before they were read"}
      - alert: TailfwdGapOfUnknownSize
        expr: increase(tailfwd_gaps_of_unknown_size_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "A log of {{ $labels.plugin_id }} may have a gap; see tailfwd status --since 1h"}
      # Input that does not parse is everyday noise on many hosts.
      - alert: TailfwdEventsDropped
        expr: increase(tailfwd_dropped_events_total{reason!~"unparsed|too_long|invalid"}[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.plugin_id }} drops events as {{ $labels.reason }}"}
      - alert: TailfwdEventsSetAside
        expr: increase(tailfwd_events_total{step="set_aside"}[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Events become dead letters in {{ $labels.plugin_id }}; see tailfwd status"}
      # It fires until the dead letters are replayed or purged.
      - alert: TailfwdDeadLettersUndelivered
        expr: tailfwd_dead_letter_events{reason=~"out_of_retries|refused|removed|damaged|overflow"} > 0
        labels: {severity: critical}
        annotations: {summary: "Undelivered events are kept as dead letters ({{ $labels.reason }}); see tailfwd status"}
      - alert: TailfwdReloadFailed
        expr: tailfwd_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A reload failed, so the old configuration is in use; see tailfwd status"}
      # A sender that has moved to another aggregator of the job is not silent. An aggregator forgets its senders at
      # a restart, so the rule looks back. The clients of the other inputs often come and go.
      - alert: TailfwdSenderSilent
        expr: >-
          time() - max by (job, sender) (max_over_time(
            tailfwd_sender_last_event_timestamp_seconds{type=~"forward|syslog", sender!="other"}[6h]
          )) > 3600
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.sender }} has sent no events for an hour"}
      - alert: TailfwdRubyPluginDown
        expr: tailfwd_ruby_plugin_up == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The Ruby plugin {{ $labels.ruby_type }} of {{ $labels.plugin_id }} does not run"}
      - alert: TailfwdRubyRestarting
        expr: increase(tailfwd_ruby_restarts_total[15m]) > 2
        labels: {severity: warning}
        annotations: {summary: "The process of the Ruby plugins keeps ending"}
