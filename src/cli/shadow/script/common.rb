# frozen_string_literal: true

require "socket"
require "thread"

# The part of `tailfwd shadow` that runs inside a private Fluentd. protocol.rs describes the messages, and capture.rs
# has the same two plugins. The Fluentd that runs the private tailfwd's Ruby plugins loads this too, for the clock.
#
# This file has what does not depend on the plugin API. v1.rb or v012.rb adds the module `Api` and the plugins.
module TailfwdShadow
  # EventTime::CLOCK_MARK.
  CLOCK_MARK = 271_828_183

  # The connection to `tailfwd shadow`. A write waits while that is behind.
  module Channel
    LOCK = Mutex.new

    class << self
      attr_reader :sources

      def add_source(source)
        @sources ||= [].tap { connect }
        @sources << source
      end

      def write(messages)
        LOCK.synchronize { @socket.write(messages) }
      rescue SystemCallError
        exit!(1)
      end

      def message(kind, parts = ["", "", ""], number = 0, time = 0)
        [kind, number, time.to_i, Api.nanos(time), *parts.map(&:bytesize), *parts].pack("aNq>NNNNa*a*a*")
      end

      def pack(record)
        Api.packer.write(record).to_s
      rescue StandardError
        Api.packer.write(packable(record)).to_s
      end

      def serve
        LOCK.synchronize { @serve ||= Thread.new { answer_requests } }
      end

      private

      def connect
        @socket = UNIXSocket.for_fd($stdin.fcntl(0, 3))
        @socket.close_on_exec = true
        @socket.binmode
        $stdin.reopen(File::NULL)
        write(message("w")) if Api::WHOLE_SECONDS
        write(message("v", ["", "", Fluent::VERSION]))
      end

      def answer_requests
        while (request = @socket.read(1))
          @sources.map(&:shadow_catch_up).each(&:pop)
          request == "f" ? finish : write(message("c"))
        end
        exit!(1)
      end

      # Only a shutdown makes plugins emit what they hold.
      def finish
        at_exit { write(message("f")) }
        Process.kill(:TERM, Process.pid)
      end

      # A value such as a Time has no msgpack form, and formatters write it as text.
      def packable(value)
        case value
        when Hash then value.map { |key, item| [packable(key), packable(item)] }.to_h
        when Array then value.map { |item| packable(item) }
        when Integer then value.bit_length < 64 ? value : value.to_s
        when Float, true, false, nil then value
        else value.to_s.b
        end
      end
    end
  end

  # Makes `tail` report the lines that it cannot parse, and read its files to their ends on request. The `Tail` of
  # each API calls `shadow_answer` from a timer, and has `shadow_rotated`.
  module Source
    POLL_SECONDS = 0.25

    def configure(conf)
      super
      @shadow_requests = Queue.new
      Channel.add_source(self)
    end

    def start
      super
      Channel.serve
    end

    # Returns a queue that gets an item once the files are read. They belong to the thread of the event loop.
    def shadow_catch_up
      Queue.new.tap { |answer| @shadow_requests << answer }
    end

    def convert_line_to_event(line, events, *)
      count = Api.count(events)
      super
      return if Api.count(events) > count || line.b.strip.empty?

      Channel.write(Channel.message("u", ["", Channel.pack("line" => line), ""]))
    end

    private

    def shadow_answer
      return if @shadow_requests.empty?

      answer = @shadow_requests.pop
      (shadow_rotated + @tails.values).each(&:on_notify)
      refresh_watchers
      answer << true
    rescue StandardError => e
      # An exception would end the timer. The request stays open, and is tried again.
      log.error "cannot read the logs to their ends", error: e
      @shadow_requests << answer
    end
  end

  # Gives every time that was read from the clock the same value in both agents.
  module ReadingTime
    def self.included(plugin)
      plugin.config_param :reading_time, :integer
    end

    def fixed(time)
      Api.nanos(time) == CLOCK_MARK ? Api.reading_time(@reading_time) : time
    end
  end

  # What the output that takes the place of a real one does in both APIs.
  module Capturing
    def self.included(plugin)
      plugin.include ReadingTime
      plugin.config_param :number, :integer
      plugin.config_param :default_format, :string, default: nil
    end

    private

    def report(tag, events)
      messages = []
      events.each { |time, record| messages << message(tag, fixed(time), record) }
      Channel.write(messages.join)
    end

    # The text is nil if the formatter has failed.
    def event_message(tag, time, packed, text)
      Channel.message(text ? "e" : "x", [tag, packed, text || ""], @number, time)
    end

    def formatted(tag, time, record)
      text = @formatter ? @formatter.format(tag, time, record).to_s : ""
      @default_format == "stdout" ? stdout_line(tag, time, text.b.chomp) : text
    rescue StandardError
      nil
    end
  end
end

require_relative Fluent::Plugin.is_a?(Module) ? "v1" : "v012"
