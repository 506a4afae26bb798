# frozen_string_literal: true

require "English"

module Tailfwd
  # Sends Fluentd's log to the agent, on the connection that also shows that this process is alive.
  module Log
    LEVELS = %w[trace debug info warn error fatal].freeze
    HEARTBEAT_INTERVAL = 1

    class << self
      def start(connection, level)
        @connection = connection
        @lock = Mutex.new
        Fluent::Log.prepend(self)
        $log.level = LEVELS.index(level) # rubocop:disable Style/GlobalVars
      end

      def keep_alive
        loop do
          sleep HEARTBEAT_INTERVAL
          transmit("alive")
        end
      end

      # Returns the warnings and errors that this thread logs within the block, instead of sending them.
      def collect
        collected = Thread.current[:tailfwd_warnings] = []
        yield
        collected
      ensure
        Thread.current[:tailfwd_warnings] = nil
      end

      def add(level, message)
        message = Connection.text(message)
        collected = Thread.current[:tailfwd_warnings]
        return collected << message if collected && LEVELS.index(level) >= LEVELS.index("warn")

        instance = Instance.current
        transmit("log", "id" => instance && instance.id, "level" => level, "message" => message)
      end

      # A line about the agent's own log would come back as an event, without end.
      def looping?
        call = Call.current
        call && call.tag.to_s.start_with?("fluent.")
      end

      private

      def transmit(*frame)
        @lock.synchronize { Thread.handle_interrupt(Object => :never) { @connection.transmit(*frame) } }
      end
    end

    LEVELS.each_with_index do |name, number|
      define_method(name) do |*parts, &block|
        next if level > number
        next super(*parts, &block) if Log.looping?

        parts.shift if %i[default supervisor worker0].include?(parts.first)
        parts << block.call if block
        _, message = event(name.to_sym, parts)
        # The agent adds the plugin's id itself.
        header = respond_to?(:optional_header) ? optional_header.to_s : ""
        Log.add(name, message.sub(header, "")) if message
        nil
      end

      define_method("#{name}_backtrace") do |backtrace = nil, *|
        backtrace ||= $ERROR_INFO && $ERROR_INFO.backtrace
        debug { Array(backtrace).join(", ") } if level <= number
      end
    end
  end
end
