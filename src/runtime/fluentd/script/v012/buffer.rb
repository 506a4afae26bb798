# frozen_string_literal: true

require "fluent/plugin/buf_file"
require "fluent/plugin/buf_memory"

module Tailfwd
  # Connects a buffered output of Fluentd 0.12 to the agent's buffer. There a chunk has one key: the tag, the name of a
  # time slice, or a text of the plugin's choice.
  class Buffer
    # Replaces the parts of Fluentd's buffer that store chunks.
    module Empty
      def start; end
      def shutdown; end
      def before_shutdown(_output); end

      def keys
        []
      end

      def queue_size
        0
      end

      def emit(key, data, chain)
        Thread.current[:tailfwd_writes] << [key, data]
        chain.next
        false
      end
    end

    # A chunk of the agent's buffer, as a plugin reads it.
    class Chunk < Fluent::BufferChunk
      include ChunkContent::Reading

      attr_reader :unique_id

      def size
        @content.bytesize
      end
    end

    class << self
      def possible?(plugin)
        plugin.is_a?(Fluent::BufferedOutput)
      end
      alias used? possible?

      def replacing(plugin, _element, written_type)
        new(plugin, written_type) if used?(plugin) && OutputInstance::BUFFER_TYPES.include?(plugin.buffer_type)
      end

      # A secondary output is configured like any other.
      def make_secondary(_plugin, _written, _router); end
    end

    def initialize(plugin, written_type)
      @plugin = plugin
      @written_type = written_type
      @buffer = plugin.instance_variable_get(:@buffer).extend(Empty)
      # An output that fails to start is made again, with the same path.
      Fluent::FileBuffer.class_variable_get(:@@buffer_paths).delete(@buffer.buffer_path) if file?
    end

    def settings
      parameters = storage.merge(retries).merge(sliced? ? slicing : { flush_interval: @plugin.flush_interval })
      { "keys" => keys, "formats" => !objects?, "time_as_integer" => true, "params" => Section.texts(parameters) }
    end

    def capture(tag, events)
      groups = sliced? ? by_slice(events) : { nil => events }
      groups.flat_map do |timekey, group|
        emitted(tag, group).map do |key, data|
          Pieces::Write.new([nil, timekey, sliced? || key.empty? ? nil : { "key" => key }], data, group.size)
        end
      end
    end

    def write(call, content)
      chunk = Chunk.new(key(call.arguments["key"]))
      chunk.unique_id = [call.arguments["chunk_id"]].pack("H*")
      chunk.content = content
      chunk.extend(ChunkContent::Path) if file?
      @plugin.write(chunk)
    end

    private

    def file?
      @plugin.buffer_type != "memory"
    end

    def sliced?
      @plugin.is_a?(Fluent::TimeSlicedOutput)
    end

    def objects?
      @plugin.method(:emit).owner == Fluent::ObjectBufferedOutput
    end

    def keys
      return ["time"] if sliced?
      return ["tag"] if objects?

      @plugin.method(:emit).owner == Fluent::BufferedOutput ? [] : ["key"]
    end

    def key(key)
      return @plugin.time_slicer.call(key["timekey"] || Fluent::Engine.now) if sliced?

      _, value = key["variables"].first
      value ? Versions.unpack(value) : key["tag"].to_s
    end

    def emitted(tag, events)
      writes = Thread.current[:tailfwd_writes] = []
      @plugin.emit(tag, events, Fluent::NullOutputChain.instance)
      writes
    end

    def storage
      { "@type" => (@plugin.buffer_type if file? || @written_type), path: (@buffer.buffer_path if file?),
        chunk_limit_size: @buffer.buffer_chunk_limit, queue_limit_length: @buffer.buffer_queue_limit,
        overflow_action: (@buffer.buffer_queue_full_action if @buffer.respond_to?(:buffer_queue_full_action)),
        flush_at_shutdown: (@buffer.flush_at_shutdown if @buffer.respond_to?(:flush_at_shutdown)),
        flush_thread_count: @plugin.num_threads }
    end

    def retries
      { retry_forever: @plugin.disable_retry_limit, retry_max_times: @plugin.retry_limit,
        retry_wait: @plugin.retry_wait, retry_max_interval: @plugin.max_retry_wait }
    end

    # Fluentd has given `flush_interval` a value of its own by now, if none was written.
    def slicing
      interval = @plugin.flush_interval if @plugin.config.key?("flush_interval")
      { timekey: slice_seconds, timekey_wait: @plugin.time_slice_wait, flush_interval: interval,
        flush_mode: interval ? :interval : :lazy, timekey_zone: @plugin.timezone,
        timekey_use_utc: !@plugin.timezone && !@plugin.localtime }
    end

    def slice_seconds
      name = @plugin.time_slicer
      @slice_seconds ||= [1, 60, 3600].find { |seconds| name.call(0) != name.call(seconds) } || 86_400
    end

    def by_slice(events)
      offset = Fluent::Timezone.formatter(@plugin.timezone, "%z") if @plugin.timezone
      groups = Hash.new { |hash, start| hash[start] = Stream.new([], []) }
      events.each do |time, record|
        groups[time - ((time + utc_offset(time, offset)) % slice_seconds)].add(time, record)
      end
      groups
    end

    def utc_offset(time, formatter)
      return Time.zone_offset(formatter.call(time)) if formatter

      @plugin.localtime ? Time.at(time).utc_offset : 0
    end
  end
end
