# frozen_string_literal: true

require "fileutils"

module Tailfwd
  # Adapts what Fluentd's helpers take from the host to a process that has no supervisor, and that may only be checking
  # a configuration.
  module Workspace
    FOLDERS = Queue.new

    module_function

    def install(may_write)
      return unless V1

      open_own_sockets
      postpone_folders unless may_write
    end

    # Creates the folders that `postpone_folders` has not.
    def create_folders
      FileUtils.mkdir_p(FOLDERS.pop) until FOLDERS.empty?
    end

    # The helper would otherwise ask the supervisor for its listening sockets.
    def open_own_sockets
      require "fluent/plugin_helper/server"
      helper = Fluent::PluginHelper::Server
      %i[server_create_tcp_socket server_create_udp_socket].each do |name|
        original = helper.instance_method(name)
        helper.__send__(:define_method, name) { |_shared, *address| original.bind(self).call(false, *address) }
      end
    end

    # A check that root runs must not leave folders that the agent's user cannot write to.
    def postpone_folders
      Fluent::PluginId.__send__(:define_method, :plugin_root_dir) do
        next unless system_config.root_dir && plugin_id_configured?

        File.join(system_config.root_dir, "worker0", plugin_id).tap { |folder| FOLDERS << folder }
      end
    end
  end
end
