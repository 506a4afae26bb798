# frozen_string_literal: true

require "fluent/output"

# Appends each chunk to the file of its time slice.
class SlicesOutput < Fluent::TimeSlicedOutput
  Fluent::Plugin.register_output("slices", self)
  config_param :path, :string

  def format(_tag, _time, record)
    "#{record['message']}\n"
  end

  def write(chunk)
    File.open("#{@path}.#{chunk.key}", "ab") { |file| file.write(chunk.read) }
  end
end
