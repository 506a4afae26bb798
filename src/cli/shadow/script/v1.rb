# frozen_string_literal: true

require "fluent/plugin/filter"
require "fluent/plugin/in_tail"
require "fluent/plugin/output"

# The clock and the plugins for Fluentd 1.x.
module TailfwdShadow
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

  # What common.rb needs from this API.
  module Api
    WHOLE_SECONDS = false

    module_function

    def packer
      Fluent::MessagePackFactory.msgpack_packer
    end

    def count(events)
      events.size
    end

    def nanos(time)
      time.respond_to?(:nsec) ? time.nsec : ((time % 1) * 1_000_000_000).to_i
    end

    def reading_time(seconds)
      Fluent::EventTime.new(seconds, CLOCK_MARK)
    end
  end

  # Gives `Source` its timer and the rotated files.
  module Tail
    def start
      super
      timer_execute(:tailfwd_shadow, Source::POLL_SECONDS) { shadow_answer }
    end

    private

    def shadow_rotated
      defined?(@tails_rotate_wait) ? @tails_rotate_wait.keys : []
    end
  end

  Fluent::Plugin::TailInput.prepend(Source, Tail) unless defined?(::Tailfwd)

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
    include Capturing

    helpers :compat_parameters, :formatter, :inject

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
      report(tag, events)
    end

    private

    def message(tag, time, record)
      record = inject_values_to_record(tag, time, record)
      event_message(tag, time, Channel.pack(record), formatted(tag, time, record))
    end

    def stdout_line(_tag, _time, text)
      "#{text}\n"
    end
  end
end
