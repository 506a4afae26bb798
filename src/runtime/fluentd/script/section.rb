# frozen_string_literal: true

module Tailfwd
  # A section of the agent's configuration as Fluentd's element, and what a plugin has made of it.
  class Section
    attr_reader :element

    def self.element(name, argument, parameters, children = [])
      element = Fluent::Config::Element.new(name, argument, parameters, children)
      element.v1_config = true
      element
    end

    # Parameters as the agent reads them.
    def self.texts(parameters)
      parameters.reject { |_, value| value.nil? }.map { |key, value| [key.to_s, Connection.text(value)] }
    end

    def initialize(written)
      @written = written
      @children = written["children"].map { |child| Section.new(child) }
      parameters = written["params"].map { |key, value| [key, value && value.dup] }.to_h
      @element = Section.element(written["name"], written["arg"], parameters, @children.map(&:element))
    end

    # The parameters that nothing has read, each as the indexes of its nested section and its key.
    def unused
      select { |element, key| element.unused.include?(key) }
    end

    # The parameters that the plugin declares as secret, in the same form.
    def secrets
      select { |element, key| element.respond_to?(:secret_param?) && element.secret_param?(key) }
    end

    def select(path = [], &test)
      own = @written["params"].map(&:first).select { |key| yield(@element, key) }.map { |key| [path, key] }
      own + @children.each_with_index.flat_map { |child, index| child.select(path + [index], &test) }
    end
  end
end
