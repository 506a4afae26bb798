# frozen_string_literal: true

require "strscan"

module Tailfwd
  # Evaluates the Ruby that a configuration embeds as "#{…}", with Fluentd's own parser.
  module Embedded
    CONTEXT = Kernel.binding

    module_function

    # Answers with the text, or nil after `use_nil` or `use_default`, and with the commands in backticks and in
    # `system`. Those are not run if there is a `command_output` to assume.
    def evaluate(call)
      code, worker, assumed = call.arguments.values_at("code", "worker", "command_output")
      commands = []
      watch_commands(commands, assumed)
      value = as_worker(worker) { parser.eval_embedded_code("\"\#{#{code}\n}\"") }
      [{ "text" => value.is_a?(String) ? Connection.text(value) : nil, "commands" => commands }]
    end

    def watch_commands(commands, assumed)
      [[:`, assumed], [:system, true]].each do |name, result|
        CONTEXT.define_singleton_method(name) do |*words|
          commands << Connection.text(words.join(" "))
          assumed ? result : super(*words)
        end
      end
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
