# frozen_string_literal: true

module Tailfwd
  # Runs an output. If it writes chunks, the agent's buffer takes the place of its own.
  class OutputInstance < Instance
    # The buffer types that the agent has.
    BUFFER_TYPES = %w[memory file file_single].freeze

    # Notes the outputs that a plugin makes.
    module Made
      def new_output(*)
        super.tap { |output| Instance.current.add_made(output) if Instance.current }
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
      super
      @buffer = Buffer.replacing(@plugin, element, written_buffer_type(element))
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
        "emits" => mentions?(/\.emit(_stream|_array)?\b/),
        "has_own_buffer" => @buffer.nil? && own_buffer?
      }
    end

    # A plugin such as forest makes an output for each new tag, and so none while it is configured.
    def own_buffer?
      (@made + [@plugin]).any? { |output| Buffer.used?(output) } || (@made.empty? && mentions?(/\.new_output\b/))
    end

    # Whether the plugin's own code has a call of that form. Neither answer is needed for a correct result.
    def mentions?(call)
      fluentd = File.dirname(Fluent::Engine.method(:now).source_location.first)
      files = @plugin.class.ancestors.take_while { |ancestor| ancestor != Object }.flat_map { |own| files_of(own) }
      files = files.uniq.select { |file| File.file?(file) && !file.start_with?("#{fluentd}/") }
      files.any? { |file| File.binread(file).gsub(/^\s*#.*/, "") =~ call }
    end

    def files_of(mod)
      names = mod.instance_methods(false) + mod.private_instance_methods(false)
      names.map { |name| Array(mod.instance_method(name).source_location).first }.compact
    end
  end
end
