# frozen_string_literal: true

require "fluent/parser"

# Reads a time in seconds and a message.
class TimedParser < Fluent::Parser
  Fluent::Plugin.register_parser("timed", self)
  config_param :separator, :string

  def parse(text)
    seconds, message = text.split(@separator, 2)
    yield seconds.to_i, { "message" => message }
  end
end
