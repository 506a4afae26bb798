# frozen_string_literal: true

module Tailfwd
  # Runs an output. If it writes chunks, the agent's buffer takes the place of its own.
  class OutputInstance < Instance
    # The buffer types that the agent has.
    BUFFER_TYPES = %w[memory file file_single].freeze

    # Notes the outputs that a plugin makes while it is configured.
    module Made
      def new_output(*)
        super.tap { |output| (Thread.current[:tailfwd_made] || []) << output }
      end
    end
    Fluent::Plugin.singleton_class.prepend(Made)

    # Gives the output a batch, as Fluentd's router would.
    def process(call)
      raise Failure::NotRunning, "the output has been shut down" unless running?

      call.collect_emitted
      events = call.events
      V1 ? @plugin.emit_events(call.tag, events) : @plugin.emit(call.tag, events, Fluent::NullOutputChain.instance)
      nil
    end

    # Answers with the bytes that the output would append to its chunks.
    def pieces(call)
      call.collect_emitted
      Pieces.new(@buffer, call).answer
    end

    def write(call)
      call.collect_emitted
      content = ChunkContent.receive(call.connection)
      @buffer.write(call, content)
      nil
    ensure
      content.close if content
    end

    # Flushes the buffers that Fluentd keeps for this output.
    def flush(_call)
      (@made + [@plugin]).each { |output| output.force_flush if output.respond_to?(:force_flush) } unless @buffer
      nil
    end

    private

    def configure(element)
      @takes_secondary = Buffer.possible?(@plugin) && BUFFER_TYPES.include?(written_buffer_type(element) || "memory")
      element.elements.reject! { |child| child.name == "secondary" } if @takes_secondary
      primary = @definition["primary"]
      Buffer.make_secondary(@plugin, primary, router) if primary
      @made = Thread.current[:tailfwd_made] = []
      super
      @buffer = Buffer.replacing(@plugin, element, written_buffer_type(element))
    ensure
      Thread.current[:tailfwd_made] = nil
    end

    def written_buffer_type(element)
      buffer = element.elements.find { |child| child.name == "buffer" } || {}
      buffer.fetch("@type") { buffer.fetch("type") { element.fetch("buffer_type", nil) } }
    end

    def facts
      {
        "buffer" => @buffer && @buffer.settings,
        "takes_secondary" => @takes_secondary,
        "has_router" => !V1 || @plugin.has_router?,
        "has_own_buffer" => @buffer.nil? && own_buffer?
      }
    end

    def own_buffer?
      (@made + [@plugin]).any? { |output| Buffer.used?(output) } || (@made.empty? && makes_outputs_later?)
    end

    # A plugin such as forest makes an output for each new tag.
    def makes_outputs_later?
      methods = @plugin.class.instance_methods(false).map { |name| @plugin.class.instance_method(name) }
      files = methods.map { |method| Array(method.source_location).first }.compact.uniq
      files.any? { |file| File.file?(file) && File.binread(file).include?("new_output") }
    end
  end
end
