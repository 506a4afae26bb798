# frozen_string_literal: true

require "fluent/plugin/output"
require_relative "destination"

# Appends the messages of each batch to a file, without a buffer.
class DirectOutput < Fluent::Plugin::Output
  Fluent::Plugin.register_output("direct", self)
  include Destination

  def process(_tag, events)
    append { |file| events.each { |_time, record| file.puts(record["message"]) } }
  end
end
