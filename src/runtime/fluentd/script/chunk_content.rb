# frozen_string_literal: true

require "stringio"
require "tempfile"

module Tailfwd
  # The bytes of a chunk that is being written. A large one is kept in a file that has no name, so that nothing is left
  # behind if this process is killed.
  class ChunkContent
    MOST_IN_MEMORY = 16 << 20

    attr_reader :bytesize

    # Reads frames up to an empty one. All are read even if they cannot be stored, so that the connection stays usable.
    def self.receive(connection)
      content = new
      _, arguments, bytes = connection.receive
      until bytes.empty?
        content << bytes
        _, arguments, bytes = connection.receive
      end
      arguments["is_damaged"] ? raise(IOError, "the chunk cannot be read") : content
    rescue SystemCallError
      nil until connection.receive.last.empty?
      raise
    end

    def initialize
      @bytes = "".b
      @bytesize = 0
      @file = nil
    end

    def <<(bytes)
      @bytesize += bytes.bytesize
      (@bytesize > MOST_IN_MEMORY ? file : @bytes) << bytes
    end

    def read
      @bytes || File.binread(path)
    end

    def open(&block)
      @bytes ? StringIO.open(@bytes, &block) : File.open(path, "rb", &block)
    end

    # Programs that the plugin starts can open this path too.
    def path
      "/proc/#{Process.pid}/fd/#{file.flush.fileno}"
    end

    def close
      @file.close if @file
    end

    # The methods that read a chunk, for a chunk class of any version of Fluentd.
    module Reading
      attr_writer :content, :unique_id

      def read(*)
        @content.read
      end

      def open(*, &block)
        @content.open(&block)
      end

      def write_to(io, *)
        @content.open { |source| source.is_a?(StringIO) ? io.write(source.string) : IO.copy_stream(source, io) }
      end

      def empty?
        @content.bytesize.zero?
      end
    end

    # What a chunk of a file buffer has besides.
    module Path
      def path
        @content.path
      end
    end

    private

    def file
      @file ||= Tempfile.create("chunk").tap do |file|
        File.unlink(file.path)
        file.binmode << @bytes
        @bytes = nil
      end
    end
  end
end
