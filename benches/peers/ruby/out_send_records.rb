require "fluent/plugin/output"
require_relative "forward_client"

module Fluent
  module Plugin
    # Buffers in the standard format. Like most such outputs, it decodes every event to build its request.
    class SendRecordsOutput < Output
      Plugin.register_output("send_records", self)

      config_param :host, :string
      config_param :port, :integer

      def write(chunk)
        tag = chunk.metadata.tag
        entries = []
        chunk.each do |time, record|
          record["tag"] = tag
          entries << [time, record]
        end
        ForwardClient.deliver(@host, @port, chunk, entries)
      end
    end
  end
end
