# frozen_string_literal: true

module Tailfwd
  # One socket to the agent. A frame is two 32-bit lengths, a msgpack header of the first, and a body of the second.
  # The header is a map with one key, which names the message.
  class Connection
    # The agent has closed the connection, so there is nobody to report to.
    class Closed < IOError; end

    def initialize(socket)
      @socket = socket
      @socket.binmode
    end

    # Returns the name, the arguments and the body of the next frame.
    def receive
      header_size, body_size = read(8).unpack("NN")
      name, arguments = MessagePack.unpack(read(header_size)).first
      [name, arguments, read(body_size)]
    end

    def transmit(name, arguments = nil, body = "")
      header = MessagePack.pack(name => arguments)
      @socket.write([header.bytesize, body.bytesize, header, body].pack("NNa*a*"))
    rescue Errno::EPIPE, Errno::ECONNRESET
      raise Closed
    end

    def close
      @socket.close
    end

    # A header holds only valid UTF-8.
    def self.text(value)
      value.to_s.dup.force_encoding(Encoding::UTF_8).scrub
    end

    private

    def read(size)
      bytes = @socket.read(size)
      bytes && bytes.bytesize == size ? bytes : raise(Closed)
    rescue Errno::ECONNRESET
      raise Closed
    end
  end
end
