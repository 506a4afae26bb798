# frozen_string_literal: true

module Tailfwd
  # Calls Fluentd's phases of startup and shutdown on a plugin and on the stores that belong to it, each phase once.
  class Lifecycle
    # Each phase, with the method that tells whether it has run.
    START = { start: :started?, after_start: :after_started? }.freeze
    STOP = {
      stop: :stopped?, before_shutdown: :before_shutdown?, shutdown: :shutdown?,
      after_shutdown: :after_shutdown?, close: :closed?, terminate: :terminated?
    }.freeze
    # How many phases of STOP each of the agent's stages includes.
    STAGES = { "stop" => 1, "shutdown" => 3, "close" => STOP.size }.freeze

    # `made` has the outputs that the plugin makes, also later.
    def initialize(plugin, made)
      @made = made
      @plugins = [plugin] + stores(plugin)
      @lock = Mutex.new
      @has_started = false
      @done = []
    end

    def start
      @lock.synchronize do
        raise Failure::NotRunning, "the plugin has been stopped" unless @done.empty?

        @has_started = true
        @plugins.reverse.product(START.to_a) { |plugin, (phase, check)| run(plugin, phase, check) }
      end
    end

    def stop(stage)
      @lock.synchronize do
        STOP.first(STAGES.fetch(stage)).each do |phase, check|
          next if @done.include?(phase)

          @done << phase
          stop_phase(phase, check) if @has_started
        end
      end
    end

    def shut_down?
      @done.include?(:before_shutdown)
    end

    private

    def stores(plugin)
      return [] unless V1 && plugin.respond_to?(:outputs) && plugin.respond_to?(:multi_output?) && plugin.multi_output?

      plugin.respond_to?(:static_outputs) ? plugin.static_outputs : plugin.outputs
    end

    # A plugin that was written for an older Fluentd does not tell its outputs to flush their memory buffers.
    def stop_phase(phase, check)
      report_lost_events if phase == :close && V1
      @plugins.each { |plugin| run_logging_errors(plugin, phase, check) }
      forgotten = V1 ? @made.select(&:started?) : []
      forgotten.map { |output| Thread.new { run_logging_errors(output, phase, check) } }.each(&:join)
    end

    def report_lost_events
      buffers = (@plugins | @made).map { |plugin| plugin.buffer if plugin.is_a?(Fluent::Plugin::Output) }.compact
      count = buffers.reject(&:persistent?).flat_map { |buffer| chunks(buffer) }.map(&:size).inject(0, :+)
      Log.add("error", "#{count} undelivered events in a memory buffer of Fluentd's are lost") if count > 0
    rescue StandardError => e
      Log.add("warn", "cannot tell whether Fluentd's buffers are empty: #{Failure.message(e)}")
    end

    def chunks(buffer)
      buffer.queue.to_a + buffer.stage.to_h.values + buffer.dequeued.to_h.values
    end

    def run(plugin, phase, check)
      return unless (V1 || %i[start shutdown].include?(phase)) && plugin.respond_to?(phase)

      plugin.__send__(phase) unless V1 && plugin.respond_to?(check) && plugin.__send__(check)
    end

    def run_logging_errors(plugin, phase, check)
      run(plugin, phase, check)
    rescue Exception => e # rubocop:disable Lint/RescueException
      Log.add("warn", "`#{phase}` failed: #{Failure.message(e)}")
    end
  end
end
