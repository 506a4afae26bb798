# frozen_string_literal: true

module Tailfwd
  # Runs a parser on the texts of a batch.
  class ParserInstance < OwnedInstance
    # Answers with the events, and with the index, the number of events and the error of each text that did not simply
    # give one event. An empty error means that the text did not match.
    def parse(call)
      events = PackedEvents.new
      default_time = call.arguments["default_time"]
      exceptions = []
      index = -1
      Versions.unpack(call.body).each do |text|
        call.progress
        index += 1
        before = events.size
        error = parse_text(text, events, default_time)
        exceptions << [index, events.size - before, error] if error || events.size != before + 1
      end
      [{ "times" => events.runs, "exceptions" => exceptions }, events.body]
    end

    def first_lines(call)
      answers = Versions.unpack(call.body).map do |line|
        call.progress
        first_line?(line)
      end
      [answers]
    end

    private

    def facts
      @plugin.respond_to?(:has_firstline?) && @plugin.has_firstline? ? { "has_first_line" => true } : {}
    end

    def parse_text(text, events, default_time)
      error = nil
      @plugin.parse(text) do |time, record|
        time ||= default_time
        time && record ? events.add(time, record) : error = ""
      end
      error
    rescue StandardError, SystemStackError => e
      Failure.message(e)
    end

    # A line that makes the plugin raise stays in its record, and is reported when that is parsed.
    def first_line?(line)
      return true if @plugin.firstline?(line)

      false
    rescue StandardError
      false
    end
  end
end
