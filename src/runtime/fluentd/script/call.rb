# frozen_string_literal: true

module Tailfwd
  # One request of the agent while it is being answered. It collects the events that plugins emit during the request,
  # which then share the fate of the request's batch.
  class Call
    PROGRESS_INTERVAL = 0.5
    # Emitted events are sent on once they are this many.
    MOST_HELD = 4096

    attr_reader :connection, :arguments, :body

    def self.current
      Thread.current[:tailfwd_call]
    end

    def initialize(connection, arguments, body)
      @connection = connection
      @arguments = arguments
      @body = body
      @step = 0
      @groups = nil
      @held = 0
      @is_tentative = false
      @progress_due = Process.clock_gettime(Process::CLOCK_MONOTONIC) + PROGRESS_INTERVAL
    end

    # The block returns the value and the body of the answer.
    def answer
      Thread.current[:tailfwd_call] = self
      value, body = yield
      finish("done", value, body || "")
    rescue Exception => e # rubocop:disable Lint/RescueException
      finish("failed", Failure.header(e))
    ensure
      Thread.current[:tailfwd_call] = nil
    end

    def tag
      @arguments["tag"]
    end

    def events
      Stream.unpack(@arguments["times"], @body)
    end

    def progress
      now = Process.clock_gettime(Process::CLOCK_MONOTONIC)
      return if now < @progress_due

      @progress_due = now + PROGRESS_INTERVAL
      @connection.transmit("alive")
    end

    def collect_emitted
      @groups = {}
    end

    def collects?
      !@groups.nil?
    end

    def emit(label, tag, time, record)
      group(label, tag, nil).add(time, record)
    end

    def emit_stream(label, tag, events)
      events.each { |time, record| emit(label, tag, time, record) }
    end

    def emit_error(tag, time, record, error)
      group(nil, tag, error).add_rejected(time, record)
    end

    # Yields, and then sends what has been emitted, so that it counts for the present step.
    def as_step(index)
      @step = index
      result = yield
      send_emitted
      result
    end

    # Yields, and discards what the block has emitted if it returns nil.
    def tentatively
      send_emitted
      @is_tentative = true
      yield.tap { |result| @groups.clear if result.nil? }
    ensure
      @is_tentative = false
    end

    private

    def finish(*frame)
      send_emitted if collects?
      @connection.transmit(*frame)
    end

    # The errors of one tag are reported with the reason for the first.
    def group(label, tag, error)
      send_emitted if (@held += 1) > MOST_HELD && !@is_tentative
      by_tag = @groups[label] ||= {}
      (by_tag[tag] ||= [PackedEvents.new, label ? nil : Failure.message(error)]).first
    end

    def send_emitted
      @groups.each do |label, by_tag|
        by_tag.each do |tag, (events, error)|
          header = { "step" => @step, "label" => label, "error" => error, "tag" => Connection.text(tag) }
          @connection.transmit("emit", header.merge("times" => events.runs), events.body)
        end
      end
      @groups.clear
      @held = 0
    end
  end
end
