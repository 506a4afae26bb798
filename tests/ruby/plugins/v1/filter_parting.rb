# frozen_string_literal: true

require "fluent/plugin/filter"

# Emits an event from `stop` and one from `shutdown`.
class PartingFilter < Fluent::Plugin::Filter
  Fluent::Plugin.register_filter("parting", self)

  def filter(_tag, _time, record)
    record
  end

  def stop
    router.emit("from.filter", Fluent::Engine.now, "message" => "stop")
    super
  end

  def shutdown
    router.emit("from.filter", Fluent::Engine.now, "message" => "shutdown")
    super
  end
end
