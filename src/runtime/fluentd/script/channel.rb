# frozen_string_literal: true

module Tailfwd
  # Takes the events that a plugin emits on its own: from a thread, a timer, `start` or `stop`. They are written to the
  # socket before the call returns, so they survive the end of this process. A full socket is the backpressure.
  class Channel
    # With `waits`, a stream of several events returns only when the agent has made them safe.
    def initialize(waits)
      @waits = waits
      @lock = Mutex.new
      @connection = nil
      @early = []
    end

    def open(connection)
      exclusively do
        @connection = connection
        @early.each { |frame| connection.transmit(*frame) }.clear
      end
    end

    def transmit(*frame)
      exclusively { @connection ? @connection.transmit(*frame) : @early << frame }
    end

    def emit(label, tag, time, record)
      events = PackedEvents.new
      events.add(time, record)
      transmit_events({ "label" => label }, tag, events)
    end

    def emit_stream(label, tag, stream)
      events = PackedEvents.new
      stream.each { |time, record| events.add(time, record) }
      return transmit_events({ "label" => label }, tag, events) unless @waits && @connection && events.size > 1
      return if ask(*frame({ "label" => label, "is_confirmed" => true }, tag, events))

      # Inputs keep their events and emit them again after this error.
      raise Failure::FULL.last, "tailfwd could not store the events"
    end

    def emit_error(tag, time, record, error)
      events = PackedEvents.new
      events.add_rejected(time, record)
      transmit_events({ "error" => Failure.message(error) }, tag, events)
    end

    # Returns once the agent has routed all events so far.
    def confirm
      ask("confirm")
    end

    private

    def frame(header, tag, events)
      ["emit", header.update("tag" => Connection.text(tag), "times" => events.runs), events.body]
    end

    def transmit_events(header, tag, events)
      transmit(*frame(header, tag, events))
    end

    def ask(*frame)
      exclusively do
        raise Failure::NotRunning, "the plugin has not been started" unless @connection

        @connection.transmit(*frame)
        @connection.receive[1]["is_safe"]
      end
    end

    # A plugin may kill its thread at any time, which must not leave half a frame.
    def exclusively(&block)
      @lock.synchronize { Thread.handle_interrupt(Object => :never, &block) }
    end
  end
end
