# frozen_string_literal: true

require "fluent/plugin/buffer/chunk"

module Tailfwd
  # A chunk of the agent's buffer, as a plugin of Fluentd v1 reads it.
  class Chunk < Fluent::Plugin::Buffer::Chunk
    include ChunkContent::Reading

    attr_reader :size
    alias length size

    def fill(arguments, content)
      self.unique_id = [arguments["chunk_id"]].pack("H*")
      self.content = content
      @size = arguments["count"]
      @adding_size = 0
      @created_at = @modified_at = @created_at.is_a?(Time) ? Time.at(arguments["created"]) : arguments["created"]
      enqueued!
    end

    def bytesize
      @content.bytesize
    end
  end
end
