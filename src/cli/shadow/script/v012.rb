# frozen_string_literal: true

%w[filter output formatter plugin/in_tail].each { |name| require "fluent/#{name}" }

# The clock and the plugins for Fluentd 0.12.
module TailfwdShadow
  # An Integer cannot carry the mark, and a live log's parsed times have the same seconds as the clock. A Rational
  # serves for timeouts, and `Clock` makes it an Integer again before a plugin can copy it into a record.
  def (Fluent::Engine).now
    Time.now.to_i + Rational(CLOCK_MARK, 1_000_000_000)
  end

  # What common.rb needs from this API.
  module Api
    WHOLE_SECONDS = true

    module_function

    def packer
      MessagePack::Packer.new
    end

    # The stream has no `size`, and `count` would go through all of it for each line.
    def count(events)
      events.instance_variable_get(:@time_array).size
    end

    def nanos(time)
      ((time % 1) * 1_000_000_000).to_i
    end

    def reading_time(seconds)
      seconds
    end
  end

  # Makes up for the sections that this Fluentd does not know.
  module Engine
    # It would skip the sources in there, and so never answer.
    def configure(conf)
      has_worker = conf.elements.any? { |section| section.name == "worker" }
      raise Fluent::ConfigError, "Fluentd #{Fluent::VERSION} has no <worker> sections" if has_worker

      super
    end

    # Without @FLUENT_LOG, its own log would go to `<match **>`.
    def push_log_event(*); end
  end

  # Gives `Source` its timer and the rotated files.
  module Tail
    def configure(conf)
      @shadow_rotated = []
      super
    end

    # This is the thread of the event loop, which no other thread may change.
    def run
      answer = method(:shadow_answer)
      timer = Coolio::TimerWatcher.new(Source::POLL_SECONDS, true)
      timer.define_singleton_method(:on_timer) { answer.call }
      timer.attach(@loop)
      super
    end

    def close_watcher_after_rotate_wait(watcher)
      @shadow_rotated << watcher
      super
    end

    def close_watcher(watcher, *)
      @shadow_rotated.delete(watcher)
      super
    end

    private

    # Only their readers, since a watcher would take the next rotation of the path for its own.
    def shadow_rotated
      @shadow_rotated.map { |watcher| watcher.instance_variable_get(:@io_handler) }.compact
    end
  end

  unless defined?(::Tailfwd)
    Fluent::Engine.singleton_class.prepend(Engine)
    Fluent::NewTailInput.prepend(Source, Tail)
  end

  # Stands before each plugin that may copy the time into the record.
  class Clock < Fluent::Filter
    Fluent::Plugin.register_filter("tailfwd_clock", self)
    include ReadingTime

    def filter_stream(_tag, events)
      Fluent::MultiEventStream.new.tap { |result| events.each { |time, record| result.add(fixed(time), record) } }
    end
  end

  # Takes the place of an output, and reports what that would get.
  class Capture < Fluent::Output
    Fluent::Plugin.register_output("tailfwd_capture", self)
    include Capturing

    def configure(conf)
      super
      type = @default_format == "stdout" ? conf["output_type"] || "json" : conf["format"] || @default_format
      @formatter = type && Fluent::Plugin.new_formatter(type).tap { |formatter| formatter.configure(conf) }
    end

    def emit(tag, events, chain)
      report(tag, events)
      chain.next
    end

    private

    # It is the formatter that adds the time and the tag. It changes the event's own record, so the later stores of a
    # `copy` get those fields too, as they do from the real output.
    def message(tag, time, record)
      text = formatted(tag, time, record)
      event_message(tag, time, Channel.pack(record), text)
    end

    # The real output prints no fraction. tailfwd prints one, which is zero in this comparison.
    def stdout_line(tag, time, text)
      [Time.at(time).strftime("%F %T.%N %z "), tag, ": ", text, "\n"].map(&:b).join
    end
  end
end
