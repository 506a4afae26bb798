# frozen_string_literal: true

module Tailfwd
  # Runs a batch through a filter, and through the Ruby filters that follow it.
  class FilterInstance < Instance
    # Answers with the events that have passed all filters, and with how many have passed each.
    def filter(call)
      call.collect_emitted
      chain = [self] + call.arguments["followers"].map { |id| ALL.fetch(id) }
      events = call.events
      passed = chain.each_with_index.map do |filter, step|
        result = filter.equal?(chain.last) ? PackedEvents.new : Stream.new([], [])
        events = call.as_step(step) { filter.enter.apply(call, events, result) }
        events.size
      end
      [{ "times" => events.runs, "passed" => passed }, events.body]
    end

    protected

    # Adds the events that pass to `result`. An event on which the filter raises goes no further.
    def apply(call, events, result)
      tag = call.tag.dup
      filtered(call, tag, events).each do |time, record|
        begin
          result.add(time, record)
        rescue StandardError, SystemStackError => e
          call.emit_error(tag, time, record, e)
        end
      end
      result
    end

    private

    def filtered(call, tag, events)
      events.empty? ? [] : @plugin.filter_stream(tag, events) || []
    rescue StandardError, ScriptError, SystemStackError => e
      events.each { |time, record| call.emit_error(tag, time, record, e) }
      []
    end
  end
end
