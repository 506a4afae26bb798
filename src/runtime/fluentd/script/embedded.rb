# frozen_string_literal: true

require "strscan"

module Tailfwd
  # Evaluates the Ruby that a configuration embeds as "#{…}", with Fluentd's own parser.
  module Embedded
    CONTEXT = Kernel.binding

    module_function

    # Answers with the text, or nil after `use_nil` or `use_default`, and with the commands in backticks. Those are not
    # run if there is a `command_output` to assume.
    def evaluate(call)
      code, worker, assumed = call.arguments.values_at("code", "worker", "command_output")
      commands = []
      CONTEXT.define_singleton_method(:`) do |command|
        commands << Connection.text(command)
        assumed ? assumed.dup : super(command)
      end
      value = as_worker(worker) { parser.eval_embedded_code("\"\#{#{code}\n}\"") }
      [{ "text" => value.is_a?(String) ? Connection.text(value) : nil, "commands" => commands }]
    end

    def parser
      Fluent::Config::LiteralParser.new(StringScanner.new(""), CONTEXT)
    end

    def as_worker(number)
      ENV["SERVERENGINE_WORKER_ID"] = number.to_s
      yield
    ensure
      ENV["SERVERENGINE_WORKER_ID"] = "0"
    end
  end
end
