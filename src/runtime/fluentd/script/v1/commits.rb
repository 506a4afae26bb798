# frozen_string_literal: true

module Tailfwd
  # The chunks that `try_write` has begun, until the plugin commits them or rolls them back.
  class Commits
    def initialize(plugin)
      @plugin = plugin
      @lock = Mutex.new
      @changed = ConditionVariable.new
      @outcomes = {}
      commits = self
      plugin.define_singleton_method(:commit_write) { |id, *| commits.finish(id, :committed) }
      plugin.define_singleton_method(:rollback_write) { |id, *| commits.finish(id, :rolled_back) }
    end

    # Yields to begin the write, and raises unless the chunk is then committed in time.
    def wait_for(id)
      @lock.synchronize { @outcomes[id] = nil }
      yield
      outcome = outcome(id, @plugin.delayed_commit_timeout)
      raise Timeout::Error, "the chunk was not committed within `delayed_commit_timeout`" unless outcome
      raise "the output has rolled the chunk back" unless outcome == :committed
    ensure
      @lock.synchronize { @outcomes.delete(id) }
    end

    # Returns whether the chunk was still waited for.
    def finish(id, outcome)
      @lock.synchronize do
        next false unless @outcomes.key?(id.b)

        @outcomes[id.b] ||= outcome
        @changed.broadcast
        true
      end
    end

    private

    def outcome(id, timeout)
      deadline = Process.clock_gettime(Process::CLOCK_MONOTONIC) + timeout
      @lock.synchronize do
        until @outcomes[id] || (left = deadline - Process.clock_gettime(Process::CLOCK_MONOTONIC)) <= 0
          @changed.wait(@lock, left)
        end
        @outcomes[id]
      end
    end
  end
end
