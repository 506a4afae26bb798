# frozen_string_literal: true

module Tailfwd
  # Events from the agent. Their times travel apart from the records, as runs of seconds, nanoseconds and a count, since
  # most events of a batch have the same time and Ruby is slow to unpack one.
  class Stream < Fluent::MultiEventStream
    def self.unpack(runs, body)
      times = []
      runs.each_slice(3) do |seconds, nanoseconds, count|
        times.fill(Versions.time(seconds, nanoseconds), times.size, count)
      end
      new(times, Versions.unpack(body))
    end

    def initialize(times, records)
      super()
      @time_array = times
      @record_array = records
    end

    def size
      @time_array.size
    end

    def empty?
      @time_array.empty?
    end

    def part(start, count)
      Stream.new(@time_array[start, count], @record_array[start, count])
    end

    # Reports progress, so that a plugin which takes long for each record does not count as hung.
    def each(*)
      call = Call.current
      index = 0
      while index < @time_array.size
        call.progress if call
        yield @time_array[index], @record_array[index]
        index += 1
      end
    end
  end

  # Events for the agent. A record is packed when it is added, since a plugin may change it afterwards.
  class PackedEvents
    TIME = V1 ? Fluent::EventTime : Struct.new(:sec, :nsec)

    attr_reader :size

    def initialize
      @packer = Versions.packer
      @packed = "".b
      @runs = []
      @size = 0
      @time = nil
    end

    def add(time, record)
      raise ArgumentError, "a record must be a Hash, not #{record.class}" unless record.is_a?(Hash)

      time = convert(time) unless time.instance_of?(TIME)
      pack(record)
      time.equal?(@time) ? @runs[-1] += 1 : @runs.push((@time = time).sec, time.nsec, 1)
      @size += 1
    end

    # For an event on its way to @ERROR, which must be kept whatever it is.
    def add_rejected(time, record)
      add(time, record)
    rescue StandardError, SystemStackError
      add(Fluent::Engine.now, "message" => record.inspect)
    end

    # An EventTime holds whatever it was given.
    def runs
      @runs.map(&:to_i)
    end

    def body
      @packed.empty? ? @packer.to_s : @packed + @packer.to_s
    end

    private

    def convert(time)
      return @time if time.is_a?(Integer) && @time && @time.sec == time && @time.nsec.zero?
      return TIME.new(time.to_i, time.nsec) if time.respond_to?(:nsec)
      return convert(Fluent::Engine.now) if time.nil?
      raise ArgumentError, "a time must be an EventTime or a number, not #{time.class}" unless time.is_a?(Numeric)
      raise ArgumentError, "the time is out of range" unless time.abs < 1 << 62

      TIME.new(time.floor, ((time - time.floor) * 1_000_000_000).to_i)
    end

    def pack(record)
      start = @packer.size
      @packer.write(record)
    rescue StandardError, SystemStackError
      @packed << @packer.to_s.byteslice(0, start)
      @packer.clear
      @packed << Versions.packer.write(packable(record)).to_s
    end

    # What msgpack has no type for, such as a Time, becomes text, as it does in Fluentd's JSON.
    def packable(value)
      case value
      when Hash then value.each_with_object({}) { |(key, inner), copy| copy[packable(key)] = packable(inner) }
      when Array then value.map { |inner| packable(inner) }
      else packable?(value) ? value : value.to_s.b
      end
    end

    def packable?(value)
      Versions.packer.write(value)
    rescue StandardError
      false
    end
  end
end
