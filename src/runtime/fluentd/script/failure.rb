# frozen_string_literal: true

require "timeout"

module Tailfwd
  # Describes an exception to the agent.
  module Failure
    # Fluentd has no plugin of the type.
    class UnknownPlugin < StandardError; end
    # The plugin is not running, so its input must be kept for later.
    class NotRunning < StandardError; end

    LONGEST_MESSAGE = 2000

    # Fluentd does not retry a chunk after these.
    UNRECOVERABLE = if V1 && Fluent::Plugin::Output.const_defined?(:UNRECOVERABLE_ERRORS)
                      Fluent::Plugin::Output::UNRECOVERABLE_ERRORS
                    else
                      [].freeze
                    end
    # These say nothing about the events.
    UNREACHABLE = [SystemCallError, IOError, SocketError, Timeout::Error].freeze
    # The output has no room at present.
    FULL = [NotRunning, V1 ? Fluent::Plugin::Buffer::BufferOverflowError : Fluent::BufferQueueLimitError].freeze

    module_function

    def header(error)
      { "message" => message(error), "kind" => kind(error) }
    end

    def kind(error)
      case error
      when UnknownPlugin then "unknown_plugin"
      when *FULL then "full"
      when *UNRECOVERABLE then "unrecoverable"
      when *UNREACHABLE then "unreachable"
      else "other"
      end
    end

    def message(error)
      return Connection.text(error) unless error.is_a?(Exception)

      text = Connection.text(error.message)[0, LONGEST_MESSAGE]
      return text if [Fluent::ConfigError, UnknownPlugin, NotRunning].any? { |known| error.is_a?(known) }

      text += ", which this user may not read" if error.is_a?(LoadError) && File.exist?(error.path.to_s)
      place = place(error)
      "#{error.class}: #{text}#{" (#{place})" if place}"
    end

    # A failed `require` is raised inside RubyGems, which is of no interest.
    def place(error)
      frames = Array(error.backtrace).first(10).map { |frame| Connection.text(frame) }
      frames.find { |frame| frame !~ %r{/rubygems/|/bundled_gems\.rb|\A<internal:} }.to_s[/\A.*?:\d+/]
    end
  end
end
