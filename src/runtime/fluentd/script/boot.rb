# frozen_string_literal: true

require "socket"

# The agent's half of a Fluentd process. Fluentd evaluates this file while it parses its configuration, and then starts
# as usual, with its libraries and plugin folders. In place of its engine, it runs the server in the other files.
module Tailfwd
  # The names and the code of the other files, which follow this one on standard input.
  SOURCES = $stdin.read($stdin.read(8).to_i).force_encoding("UTF-8").split("\0").each_slice(2).to_a

  # The agent sends a socket over this one for each connection. Programs that plugins start must not inherit it.
  CONTROL = UNIXSocket.for_fd($stdin.fcntl(0, 3)).tap { |socket| socket.close_on_exec = true }
  $stdin.reopen(File::NULL)
  $stdout.sync = true

  # Fluentd's supervisor starts its workers with these encodings, and plugins rely on them.
  unless ENV["RUBYOPT"].to_s =~ /(^| )(-E|--(external-|internal-)?encoding)/
    Encoding.default_external = Encoding::ASCII_8BIT
    Encoding.default_internal = Encoding::ASCII_8BIT
  end

  Fluent::Engine.define_singleton_method(:run) do
    # The files in these two folders need the classes of one plugin API.
    skipped = Fluent::Plugin.is_a?(Module) ? "tailfwd/v012/" : "tailfwd/v1/"
    SOURCES.each { |name, code| TOPLEVEL_BINDING.eval(code, name) unless name.start_with?(skipped) }
    Server.run
  end

  # No other process shares this one's ports, and the socket manager would leave its file behind after a kill.
  Fluent::Supervisor.prepend(Module.new { define_method(:create_socket_manager) { nil } })
end
