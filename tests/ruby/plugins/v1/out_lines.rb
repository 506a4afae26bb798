# frozen_string_literal: true

require "fluent/plugin/output"
require_relative "destination"

# Buffers events in a format of its own, and appends the chunks to a file.
class LinesOutput < Fluent::Plugin::Output
  Fluent::Plugin.register_output("lines", self)
  include Destination

  config_param :keep_gzip, :bool, default: false

  def format(tag, _time, record)
    raise "the message holds the separator" if record["message"].include?("|")

    "#{tag}|#{record['message']}\n"
  end

  def write(chunk)
    append { |file| @keep_gzip ? chunk.write_to(file, compressed: :gzip) : file.write(chunk.read) }
  end
end
