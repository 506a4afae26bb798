# frozen_string_literal: true

module Tailfwd
  # Runs a formatter on the events of a batch.
  class FormatterInstance < OwnedInstance
    # Answers with the texts, the length of each, and the index and the error of each event that has none.
    def format(call)
      tag = call.tag
      texts = []
      errors = []
      call.events.each do |time, record|
        begin
          texts << @plugin.format(tag, time, record).to_s.b
        rescue StandardError, SystemStackError => e
          errors << [texts.size, Failure.message(e)]
          texts << ""
        end
      end
      [{ "lengths" => texts.map(&:bytesize), "errors" => errors }, texts.join]
    end
  end
end
