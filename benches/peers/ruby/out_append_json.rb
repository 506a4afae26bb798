require "json"
require "fluent/plugin/output"

module Fluent
  module Plugin
    # Appends each record to a file as a line of JSON.
    class AppendJsonOutput < Output
      Plugin.register_output("append_json", self)

      config_param :path, :string

      def write(chunk)
        File.open(@path, "ab") do |file|
          chunk.each { |_time, record| file.write("#{JSON.generate(record)}\n") }
        end
      end
    end
  end
end
