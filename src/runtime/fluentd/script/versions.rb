# frozen_string_literal: true

# Some gems use these without requiring them.
%w[version load input output filter parser formatter mixin].each { |name| require "fluent/#{name}" }

module Tailfwd
  # Whether this Fluentd has the plugin API of v0.14 and later.
  V1 = Fluent::Plugin.is_a?(Module)

  # The small things that Fluentd 0.12 does in another way.
  module Versions
    module_function

    def packer
      V1 ? Fluent::MessagePackFactory.engine_factory.packer : MessagePack::Packer.new
    end

    def unpack(bytes)
      options = { allow_unknown_ext: true }
      unpacker = V1 ? Fluent::MessagePackFactory.engine_factory.unpacker(options) : MessagePack::Unpacker.new(options)
      unpacker.feed(bytes)
      unpacker.read
    end

    def time(seconds, nanoseconds)
      V1 ? Fluent::EventTime.new(seconds, nanoseconds) : seconds
    end

    def new_plugin(kind, type, owner)
      return Fluent::Plugin.public_send("new_#{kind}", type, parent: owner) if V1 && owner

      Fluent::Plugin.public_send("new_#{kind}", type)
    end

    # Fluentd refuses an @id or a path that it has seen, so a plugin that has failed could not be made again.
    def forget_names
      Fluent::VariableStore.try_to_reset { nil } if Fluent.const_defined?(:VariableStore)
      ids = :@@configured_ids
      Fluent::PluginId.class_variable_get(ids).clear if Fluent::PluginId.class_variable_defined?(ids)
    end

    def give_router(plugin, router)
      setter = V1 ? :context_router= : :router=
      plugin.public_send(setter, router) if plugin.respond_to?(setter)
    end
  end
end
