# frozen_string_literal: true

module Tailfwd
  # Stands in for Fluentd's router of one label, and passes the events to the agent.
  class Router
    ROOT = "@ROOT"

    Label = Struct.new(:context, :event_router)

    # Makes Fluentd's engine hand out these routers.
    def self.install(labels)
      agent = Fluent::Engine.root_agent
      agent.define_singleton_method(:event_router) { Router.new(ROOT, Instance.current) }
      agent.define_singleton_method(:find_label) do |name|
        raise Fluent::ConfigError, "there is no <label #{name}>" unless labels.include?(name)

        Label.new(name, Router.new(name, Instance.current))
      end
      agent.define_singleton_method(:emit_error_event) { |*event| event_router.emit_error_event(*event) }
      # Plugins of v0.10 call `Engine.emit`.
      Fluent::Engine.instance_variable_set(:@event_router, Router.new(ROOT, nil)) unless V1
    end

    def initialize(label, instance)
      @label = label
      @instance = instance
    end

    def emit(tag, time, record)
      destination.emit(@label, tag, time, record) unless record.nil?
    end

    def emit_array(tag, array)
      emit_stream(tag, array)
    end

    def emit_stream(tag, events)
      destination.emit_stream(@label, tag, events)
    end
    alias emit_events emit_stream

    def emit_error_event(tag, time, record, error)
      destination.emit_error(tag, time, record, error)
    end

    # The agent keeps an event that no rule takes as a dead letter.
    def match?(_tag)
      true
    end

    def match(_tag)
      self
    end

    private

    def destination
      call = Call.current
      call && call.collects? ? call : (@instance || Instance.current || Instance.any_running).channel
    end
  end
end
