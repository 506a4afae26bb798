# frozen_string_literal: true

require "fluent/input"

# Emits some numbers from a thread of its own.
class CounterInput < Fluent::Input
  Fluent::Plugin.register_input("counter", self)
  config_param :tag, :string
  config_param :count, :integer

  def start
    super
    @thread = Thread.new { 1.upto(@count) { |number| router.emit(@tag, Fluent::Engine.now, "message" => number) } }
  end

  def shutdown
    @thread.join
    super
  end
end
