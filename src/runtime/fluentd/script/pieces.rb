# frozen_string_literal: true

module Tailfwd
  # Has an output format a batch, and cuts the result into pieces that each fit into a chunk.
  class Pieces
    # `key` is the tag, the time slice and the variables. `data` is a text for each event, or one text for all `count`.
    Write = Struct.new(:key, :data, :count) # rubocop:disable Lint/StructNewOverride

    def initialize(buffer, call)
      @buffer = buffer
      @call = call
      @most_bytes, @most_events = call.arguments.values_at("chunk_bytes", "chunk_events")
      @headers = []
      @body = "".b
    end

    def answer
      writes = attempt(@call.events) { @call.events }
      writes ? add(writes) : add_halves(@call.events)
      [@headers, @body]
    end

    private

    # Returns nil if the events must be formatted in smaller groups: to find the one that raises, or to fit the chunks.
    # The block gives the events as they were before `format` saw them.
    def attempt(events, &unchanged)
      @call.tentatively { capture(events, &unchanged) }
    end

    def capture(events)
      writes = @buffer.capture(@call.tag, events)
      writes if events.size == 1 || writes.all? { |write| write.data.is_a?(Array) || fits?(write) }
    rescue StandardError, SystemStackError => e
      return if events.size > 1

      @call.emit_error(@call.tag, *yield.first, e)
      []
    end

    def fits?(write)
      write.data.bytesize <= @most_bytes && write.count <= @most_events
    end

    def add_halves(events)
      half = events.size / 2
      [events.part(0, half), events.part(half, events.size - half)].each do |part|
        writes = attempt(copy(part)) { part }
        writes ? add(writes) : add_halves(part)
      end
    end

    # `format` may change a record, so each attempt gets records of its own.
    def copy(events)
      times, records = events.map { |time, record| [time, record] }.transpose
      Stream.new(times, Versions.unpack(Versions.packer.write(records).to_s))
    end

    def add(writes)
      writes.each { |write| write.data.is_a?(Array) ? add_texts(write.key, write.data) : add_piece(*write) }
    end

    def add_texts(key, texts)
      joined = texts.pack("a*" * texts.size)
      return add_piece(key, joined, texts.size) if texts.size < 2 || fits?(Write.new(key, joined, texts.size))

      texts.each_slice([(texts.size + 1) / 2, @most_events].min) { |part| add_texts(key, part) }
    end

    def add_piece((tag, timekey, variables), bytes, count)
      return if bytes.empty?

      variables = (variables || {}).map { |name, value| [Connection.text(name), Versions.packer.write(value).to_s] }
      key = { "tag" => tag && Connection.text(tag), "timekey" => timekey && timekey.to_i, "variables" => variables }
      @headers << { "key" => key, "count" => count, "length" => bytes.bytesize }
      @body << bytes.b
    end
  end
end
