# frozen_string_literal: true

require "fluent/plugin/input"

# Emits an event from `stop` and one from `shutdown`.
class PartingInput < Fluent::Plugin::Input
  Fluent::Plugin.register_input("parting", self)

  def stop
    router.emit("from.input", Fluent::Engine.now, "message" => "stop")
    super
  end

  def shutdown
    router.emit("from.input", Fluent::Engine.now, "message" => "shutdown")
    super
  end
end
