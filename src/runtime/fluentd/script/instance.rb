# frozen_string_literal: true

module Tailfwd
  # One configured plugin. The subclasses answer the requests for each kind.
  class Instance
    # A thread inherits the group of the thread that starts it, so the group tells whose a plugin's thread is.
    class Threads < ThreadGroup
      attr_accessor :instance
    end

    ALL = {} # rubocop:disable Style/MutableConstant

    attr_reader :id, :channel

    def self.current
      group = Thread.current.group
      group.instance if group.is_a?(Threads)
    end

    def self.any_running
      ALL.values.select(&:running?).first || raise(Failure::NotRunning, "no plugin is running")
    end

    def initialize(definition)
      @definition = definition
      @plugin = nil
      @id = definition["id"]
      @threads = Threads.new
      @threads.instance = self
      @channel = Channel.new(definition["kind"] == "input")
      @section = Section.new(definition["section"])
      @is_running = false
      @made = []
    end

    # Notes an output that the plugin has made. The first is the plugin itself, if that is an output.
    def add_made(output)
      @made << output if @plugin
    end

    def enter
      @threads.add(Thread.current)
      self
    end

    # Returns what the agent must know about the plugin. An error is part of that, since the secrets are needed to
    # print it.
    def create
      @plugin = load_plugin
      warnings = Log.collect { configure(@section.element) }
      @lifecycle = Lifecycle.new(@plugin, @made)
      ALL[@id] = self
      { "warnings" => warnings, "unused" => @section.unused, "secrets" => @section.secrets }.merge(facts)
    rescue Failure::UnknownPlugin
      raise
    rescue StandardError, ScriptError => e
      Versions.forget_names
      { "error" => Failure.message(e), "secrets" => @section.secrets }
    end

    # Starts the plugin. From then on `connection` carries its events.
    def run(connection)
      @channel.open(connection)
      Workspace.create_folders
      @lifecycle.start
      @is_running = true
      @channel.transmit("done")
    rescue Exception => e # rubocop:disable Lint/RescueException
      @lifecycle.stop("close")
      Versions.forget_names
      @channel.transmit("failed", Failure.header(e))
    end

    def running?
      @is_running && !@lifecycle.shut_down?
    end

    def stop(call)
      @lifecycle.stop(call.arguments["stage"])
      @channel.confirm
      nil
    end

    private

    def facts
      {}
    end

    # For a parser or formatter, the plugin that it belongs to.
    def owner
      nil
    end

    def router
      Router.new(@definition["label"], self)
    end

    def configure(element)
      Versions.give_router(@plugin, router)
      @plugin.configure(element) if @plugin.respond_to?(:configure)
    end

    # Fluentd finds a file only by its name, and the agent may know that another file registers the type.
    def load_plugin
      Versions.new_plugin(@definition["kind"], @definition["type"], owner)
    rescue Fluent::ConfigError => e
      raise unless e.message.start_with?("Unknown ")

      retry if @definition["file"] && require(File.expand_path(@definition["file"]))
      raise Failure::UnknownPlugin, e.message
    end
  end

  # A parser or formatter. Fluentd expects it to have an owner, whose log it uses.
  class OwnedInstance < Instance
    private

    def owner
      return unless V1

      @owner ||= Fluent::Plugin::Input.new.tap do |input|
        Versions.give_router(input, router)
        input.configure(Section.element("source", "", {}))
      end
    end
  end
end
