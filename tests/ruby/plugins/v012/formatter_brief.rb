# frozen_string_literal: true

require "fluent/formatter"

# Writes the tag, the time and the message.
class BriefFormatter < Fluent::Formatter
  Fluent::Plugin.register_formatter("brief", self)
  config_param :prefix, :string

  def format(tag, time, record)
    "#{@prefix}#{tag} #{time.to_i} #{record['message']}\n"
  end
end
