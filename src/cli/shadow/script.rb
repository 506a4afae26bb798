# frozen_string_literal: true

if Fluent::VERSION.start_with?("0.")
  abort "Fluentd #{Fluent::VERSION} cannot be compared, since it lacks the plugin API of 1.0. " \
        "Install td-agent 3 or later, or the fluentd gem, and name it with --against."
end

require "socket"
require "thread"
require "fluent/plugin/filter"
require "fluent/plugin/in_tail"
require "fluent/plugin/output"

# The part of `tailfwd shadow` that runs inside a private Fluentd. protocol.rs describes the messages, and capture.rs
# has the same two plugins. The Fluentd that runs the private tailfwd's Ruby plugins loads this too, for the clock.
module TailfwdShadow
  # EventTime::CLOCK_MARK.
  CLOCK_MARK = 271_828_183

  # Only the fraction changes, so that timeouts and dated paths work as usual.
  def (Fluent::EventTime).now
    new(Time.now.to_i, CLOCK_MARK)
  end

  # A worker has these encodings from its supervisor, and plugins rely on them.
  unless ENV["RUBYOPT"].to_s =~ /(^| )(-E|--(external-|internal-)?encoding)/
    Encoding.default_external = Encoding::ASCII_8BIT
    Encoding.default_internal = Encoding::ASCII_8BIT
  end

  # No port is opened, and the socket manager would leave its file behind.
  Fluent::Supervisor.prepend(Module.new { define_method(:create_socket_manager) { nil } })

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
        nanos = time.respond_to?(:nsec) ? time.nsec : ((time % 1) * 1_000_000_000).to_i
        [kind, number, time.to_i, nanos, *parts.map(&:bytesize), *parts].pack("aNq>NNNNa*a*a*")
      end

      def pack(record)
        Fluent::MessagePackFactory.msgpack_packer.write(record).to_s
      rescue StandardError
        Fluent::MessagePackFactory.msgpack_packer.write(packable(record)).to_s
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

  # Makes `tail` report the lines that it cannot parse, and read its files to their ends on request.
  module Source
    POLL_SECONDS = 0.25

    def configure(conf)
      super
      @shadow_requests = Queue.new
      Channel.add_source(self)
    end

    def start
      super
      timer_execute(:tailfwd_shadow, POLL_SECONDS) { shadow_answer unless @shadow_requests.empty? }
      Channel.serve
    end

    # Returns a queue that gets an item once the files are read. They belong to the thread of the event loop.
    def shadow_catch_up
      Queue.new.tap { |answer| @shadow_requests << answer }
    end

    def convert_line_to_event(line, events, *)
      count = events.size
      super
      return if events.size > count || line.b.strip.empty?

      Channel.write(Channel.message("u", ["", Channel.pack("line" => line), ""]))
    end

    private

    def shadow_answer
      answer = @shadow_requests.pop
      rotated = defined?(@tails_rotate_wait) ? @tails_rotate_wait.keys : []
      (rotated + @tails.values).each(&:on_notify)
      refresh_watchers
      answer << true
    rescue StandardError => e
      # An exception would end the timer. The request stays open, and is tried again.
      log.error "cannot read the logs to their ends", error: e
      @shadow_requests << answer
    end
  end

  Fluent::Plugin::TailInput.prepend(Source) unless defined?(::Tailfwd)

  # Gives every time that was read from the clock the same value in both agents.
  module ReadingTime
    def self.included(plugin)
      plugin.config_param :reading_time, :integer
    end

    def fixed(time)
      time.respond_to?(:nsec) && time.nsec == CLOCK_MARK ? Fluent::EventTime.new(@reading_time, CLOCK_MARK) : time
    end
  end

  # Stands before each plugin that may copy the time into the record.
  class Clock < Fluent::Plugin::Filter
    Fluent::Plugin.register_filter("tailfwd_clock", self)
    include ReadingTime

    def filter_with_time(_tag, time, record)
      [fixed(time), record]
    end
  end

  # Takes the place of an output, and reports what that would get.
  class Capture < Fluent::Plugin::Output
    Fluent::Plugin.register_output("tailfwd_capture", self)
    include ReadingTime

    helpers :compat_parameters, :formatter, :inject

    config_param :number, :integer
    config_param :default_format, :string, default: nil
    config_param :varying_fields, :array, default: []
    # The helper needs a type even for an output that has no formatter.
    config_section(:format) { config_set_default :@type, "json" }

    def configure(conf)
      compat_parameters_convert(conf, :formatter, :inject)
      if conf["default_format"]
        section = conf.elements(name: "format").first || conf.add_element("format")
        section["@type"] ||= section["type"] || conf["default_format"]
      end
      super
      @formatter = @default_format && formatter_create
    end

    def process(tag, events)
      messages = []
      events.each { |time, record| messages << message(tag, fixed(time), record) }
      Channel.write(messages.join)
    end

    private

    def message(tag, time, record)
      @varying_fields.each { |field| record = record.merge(field => "(varies)") if record.key?(field) }
      record = inject_values_to_record(tag, time, record)
      packed = Channel.pack(record)
      text = formatted(tag, time, record)
      Channel.message(text ? "e" : "x", [tag, packed, text || ""], @number, time)
    end

    def formatted(tag, time, record)
      text = @formatter ? @formatter.format(tag, time, record).to_s : ""
      @default_format == "stdout" ? "#{text.b.chomp}\n" : text
    rescue StandardError
      nil
    end
  end
end
