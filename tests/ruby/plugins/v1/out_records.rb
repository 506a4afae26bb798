# frozen_string_literal: true

require "fluent/plugin/output"
require_relative "destination"

# Appends the messages of each chunk to a file whose path may have placeholders.
class RecordsOutput < Fluent::Plugin::Output
  Fluent::Plugin.register_output("records", self)
  include Destination

  def write(chunk)
    append(extract_placeholders(@path, chunk)) { |file| chunk.each { |_time, record| file.puts(record["message"]) } }
  end
end
