# frozen_string_literal: true

module Tailfwd
  # Answers the agent's requests, with a thread for each connection.
  module Server
    KINDS = {
      "input" => Instance, "parser" => ParserInstance, "filter" => FilterInstance,
      "formatter" => FormatterInstance, "output" => OutputInstance
    }.freeze

    module_function

    # The first descriptor is a pipe that only has to stay open: the kernel kills this process when the agent closes
    # the other end.
    def run
      @pipe = CONTROL.recv_io
      supervise(accept)
      loop { Thread.new(accept) { |connection| serve(connection) } }
    end

    def accept
      Connection.new(CONTROL.recv_io(UNIXSocket))
    rescue SocketError, SystemCallError => e
      abort "cannot take a connection from tailfwd: #{e.message}"
    end

    def supervise(connection)
      _, arguments = connection.receive
      Router.install(arguments["labels"])
      Workspace.install(arguments["may_write"])
      connection.transmit("done", "pid" => Process.pid, "version" => Fluent::VERSION, "ruby" => RUBY_VERSION)
      Log.start(connection, arguments["log_level"])
      Thread.new { Log.keep_alive }
    end

    def serve(connection)
      name, arguments, body = connection.receive
      until name == "run"
        call = Call.new(connection, arguments, body)
        call.answer { dispatch(name, call) }
        name, arguments, body = connection.receive
      end
      Instance::ALL.fetch(arguments["id"]).enter.run(connection)
    rescue Connection::Closed
      nil
    ensure
      # After `run`, the plugin keeps the connection for its events.
      connection.close unless name == "run"
    end

    def dispatch(name, call)
      case name
      when "evaluate" then Embedded.evaluate(call)
      when "list" then Catalog.list
      when "parameters" then Catalog.parameters(call)
      when "create" then [KINDS.fetch(call.arguments["kind"]).new(call.arguments).enter.create]
      else Instance::ALL.fetch(call.arguments["id"]).enter.public_send(name, call)
      end
    end
  end
end
