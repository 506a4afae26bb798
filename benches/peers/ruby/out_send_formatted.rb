require "fluent/plugin/output"
require_relative "forward_client"

module Fluent
  module Plugin
    # Encodes each event in its own `format`, and sends a chunk's bytes as they are.
    class SendFormattedOutput < Output
      Plugin.register_output("send_formatted", self)

      config_param :host, :string
      config_param :port, :integer

      def format(tag, time, record)
        [time.to_i, record.merge("tag" => tag)].to_msgpack
      end

      def write(chunk)
        ForwardClient.deliver(@host, @port, chunk, chunk.read)
      end
    end
  end
end
