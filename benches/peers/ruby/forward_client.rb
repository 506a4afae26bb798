require "socket"
require "fluent/msgpack_factory"

# The part of the forward protocol that the benchmark's outputs share.
module ForwardClient
  # Sends a chunk's entries, given as an array or as packed bytes, and waits for the ack.
  def self.deliver(host, port, chunk, entries)
    id = chunk.unique_id.unpack("H*").first
    message = Fluent::MessagePackFactory.msgpack_packer.write([chunk.metadata.tag, entries, { "chunk" => id }])
    TCPSocket.open(host, port) do |socket|
      message.write_to(socket)
      raise IOError, "chunk #{id} was not acknowledged" unless MessagePack::Unpacker.new(socket).read["ack"] == id
    end
  end
end
