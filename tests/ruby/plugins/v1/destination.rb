# frozen_string_literal: true

# The file that an output appends to. It is down while the `down_file` exists.
module Destination
  def self.included(output)
    output.config_param :path, :string
    output.config_param :down_file, :string, default: nil
  end

  def append(path = @path, &block)
    if @down_file && File.exist?(@down_file)
      File.write("#{@down_file}.refused", "")
      raise "the destination is down"
    end
    File.open(path, "ab", &block)
  end
end
