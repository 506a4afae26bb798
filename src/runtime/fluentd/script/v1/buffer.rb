# frozen_string_literal: true

module Tailfwd
  # Connects a buffered output of Fluentd v1 to the agent's buffer. Fluentd's own buffer is configured, so that the
  # plugin's defaults apply, but it stays empty and never touches its folder.
  class Buffer
    # The methods with which a plugin can choose what goes into which chunk.
    CHUNKING = %i[metadata emit_buffered execute_chunking handle_stream_simple handle_stream_with_standard_format
                  generate_format_proc].freeze
    RETRY = %i[retry_forever retry_timeout retry_max_times retry_secondary_threshold retry_type retry_wait
               retry_exponential_backoff_base retry_max_interval retry_randomize].freeze
    LIMITS = %i[chunk_limit_size chunk_limit_records chunk_full_threshold total_limit_size compress].freeze

    # Replaces the parts of Fluentd's buffer that store chunks.
    module Empty
      def start
        Fluent::Plugin::Buffer.instance_method(:start).bind(self).call
      end

      def resume
        [{}, []]
      end

      def write(data_by_metadata, format: nil, size: nil, **)
        writes = Thread.current[:tailfwd_writes] or raise "an output can append to its buffer only while it formats"
        data_by_metadata.each do |metadata, data|
          key = [metadata.tag, metadata.timekey, metadata.variables]
          count = size ? size.call : data.size
          writes << Pieces::Write.new(key, format ? uncompressed(data, format) : data, count)
        end
      end

      private

      # Fluentd compresses an event stream while it packs it. The agent compresses every piece itself.
      def uncompressed(data, format)
        return format.call(data) if compress == :text || !data.is_a?(Fluent::EventStream)

        data.to_msgpack_stream(time_int: owner.time_as_integer)
      end
    end

    class << self
      def possible?(plugin)
        plugin.is_a?(Fluent::Plugin::Output)
      end

      def used?(plugin)
        return false unless possible?(plugin)

        buffering = plugin.instance_variable_get(:@buffering)
        buffering.nil? ? plugin.prefer_buffered_processing : buffering
      end

      # Returns nil for an output that has no buffer, or one of a type that only Fluentd has.
      def replacing(plugin, element, written_type)
        return unless used?(plugin)
        return unless plugin.as_secondary || OutputInstance::BUFFER_TYPES.include?(plugin.buffer_config[:@type])

        new(plugin, element, written_type)
      end

      # `written` is a <buffer> section with the primary's chunk keys.
      def make_secondary(plugin, written, router)
        raise Fluent::ConfigError, "this output cannot be a <secondary>" unless possible?(plugin)

        primary = Class.new(Fluent::Plugin::Output) { define_method(:write) { |_chunk| nil } }.new
        Versions.give_router(primary, router)
        primary.configure(Section.element("match", "**", {}, [Section.new(written).element]))
        plugin.acts_as_secondary(primary)
      end
    end

    def initialize(plugin, element, written_type)
      @plugin = plugin
      @element = element.elements("buffer").first || {}
      @written_type = written_type
      @commits = Commits.new(plugin)
      plugin.buffer.extend(Empty) if plugin.buffer
      %i[flush_thread_run enqueue_thread_run].each { |name| plugin.define_singleton_method(name) { |*| nil } }
    end

    # The <buffer> section in effect, and the form of the chunks.
    def settings
      facts = { "commits_later" => @plugin.implement?(:delayed_commit) }
      return facts if @plugin.as_secondary

      facts.merge("keys" => @plugin.buffer_config.chunk_keys, "formats" => formats?,
                  "params" => Section.texts(storage.merge(flushing).merge(slicing)),
                  "time_as_integer" => @plugin.time_as_integer)
    end

    # Returns what the plugin would append to its buffer.
    def capture(tag, events)
      writes = Thread.current[:tailfwd_writes] = []
      @plugin.execute_chunking(tag, events)
      writes
    ensure
      Thread.current[:tailfwd_writes] = nil
    end

    def write(call, content)
      chunk = chunk(call.arguments, content)
      return @plugin.write(chunk) unless @plugin.delayed_commit

      @commits.wait_for(chunk.unique_id) do
        @plugin.try_write(chunk)
        call.connection.transmit("sent")
      end
    end

    private

    def formats?
      @plugin.implement?(:custom_format) ||
        CHUNKING.any? { |name| @plugin.respond_to?(name) && @plugin.method(name).owner != Fluent::Plugin::Output }
    end

    def file?
      !@plugin.as_secondary && @plugin.buffer_config[:@type] != "memory"
    end

    # Under `root_dir`, the agent finds the folders of all workers itself.
    def storage
      buffer = @plugin.buffer
      path = @element.fetch("path") { buffer.path unless @plugin.plugin_root_dir } if file?
      type = @plugin.buffer_config[:@type] if file? || @written_type
      limits = LIMITS.select { |name| buffer.respond_to?(name) }.map { |name| [name, buffer.public_send(name)] }
      limits.to_h.merge("@type" => type, "path" => path)
    end

    def flushing
      config = @plugin.buffer_config
      mode = @plugin.instance_variable_get(:@flush_mode)
      values(RETRY + %i[flush_thread_count overflow_action])
        .merge(flush_mode: mode, flush_interval: (config.flush_interval if mode == :interval),
               flush_at_shutdown: @plugin.instance_variable_get(:@flush_at_shutdown),
               slow_flush_log_threshold: @plugin.slow_flush_log_threshold)
    end

    def slicing
      return {} unless @plugin.chunk_key_time

      values(%i[timekey timekey_wait timekey_use_utc timekey_zone])
    end

    def values(names)
      names.map { |name| [name, @plugin.buffer_config[name]] }.to_h
    end

    def chunk(arguments, content)
      tag, timekey, variables = arguments["key"].values_at("tag", "timekey", "variables")
      variables = variables.empty? ? nil : variables.map { |name, value| [name.to_sym, Versions.unpack(value)] }.to_h
      metadata = Fluent::Plugin::Buffer::Metadata.new(timekey, tag, variables)
      chunk = Chunk.new(metadata, compress: arguments["compression"].to_sym)
      chunk.fill(arguments, content)
      chunk.extend(ChunkContent::Path) if file?
      chunk.extend(Fluent::ChunkMessagePackEventStreamer)
    end
  end
end
