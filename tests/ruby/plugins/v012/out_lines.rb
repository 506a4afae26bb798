# frozen_string_literal: true

require "fluent/output"

# Buffers events in a format of its own, and appends the chunks to a file.
class LinesOutput < Fluent::BufferedOutput
  Fluent::Plugin.register_output("lines", self)
  config_param :path, :string
  config_param :down_file, :string, default: nil

  def format(tag, _time, record)
    "#{tag}|#{record['message']}\n"
  end

  def write(chunk)
    if @down_file && File.exist?(@down_file)
      File.write("#{@down_file}.refused", "")
      raise "the destination is down"
    end
    File.open(@path, "ab") { |file| chunk.write_to(file) }
  end
end
