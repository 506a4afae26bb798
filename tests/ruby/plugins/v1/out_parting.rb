# frozen_string_literal: true

require "fluent/plugin/output"

# Emits an event from `stop` and one from `shutdown`.
class PartingOutput < Fluent::Plugin::Output
  Fluent::Plugin.register_output("parting", self)
  helpers :event_emitter

  def process(_tag, _events); end

  def stop
    router.emit("from.output", Fluent::Engine.now, "message" => "stop")
    super
  end

  def shutdown
    router.emit("from.output", Fluent::Engine.now, "message" => "shutdown")
    super
  end
end
