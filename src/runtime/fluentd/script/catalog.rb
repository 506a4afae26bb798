# frozen_string_literal: true

module Tailfwd
  # Tells `tailfwd plugins` which plugins this Fluentd has, and what parameters one of them takes.
  module Catalog
    PREFIXES = {
      "in" => "input", "parser" => "parser", "filter" => "filter", "formatter" => "formatter", "out" => "output"
    }.freeze
    FILE_NAME = /\A(#{PREFIXES.keys.join('|')})_(.+)\.rb\z/.freeze
    # Fluentd's classes from which plugins inherit.
    BASE_CLASS = /\AFluent::((Plugin|Compat)::)?
                  (Input|Parser|Filter|Formatter|(Bare|Multi|Buffered|ObjectBuffered|TimeSliced)?Output)\z/x.freeze
    # Not every plugin marks its secrets.
    SECRET_NAME = /passw|passphrase|secret|token|(shared|api|access|sec)_?key/.freeze

    module_function

    # Answers with the kind, name and origin of each plugin. It goes by the names of files, as Fluentd does when it
    # looks for a type, so no gem is loaded.
    def list
      found = {}
      registered.each { |kind, names| names.each { |name| found[[kind, name.to_s]] = "loaded at Fluentd's start" } }
      folders.each { |folder, origin| plugins_in(folder).each { |plugin| found[plugin] = origin } }
      [found.map { |(kind, name), origin| entry(kind, name, origin) }]
    end

    def entry(kind, name, origin)
      { "kind" => kind, "name" => Connection.text(name), "origin" => Connection.text(origin) }
    end

    # The folders of libraries, each with its origin. Fluentd prefers the later ones.
    def folders
      own = File.expand_path("../..", Fluent::Registry.instance_method(:lookup).source_location.first)
      specs = Gem::Specification.reject { |spec| spec.name == "fluentd" }.sort_by(&:version)
      gems = specs.flat_map do |spec|
        spec.require_paths.map { |path| [File.expand_path(path, spec.full_gem_path), "#{spec.name} #{spec.version}"] }
      end
      others = $LOAD_PATH.map { |path| File.expand_path(path.to_s) } - gems.map(&:first) - [own]
      [[own, "Fluentd #{Fluent::VERSION}"]] + gems + others.sort.map { |path| [path, path] }
    end

    def plugins_in(library)
      folder = File.join(library, "fluent/plugin")
      matches = Dir.entries(folder).map { |name| FILE_NAME.match(name.b) }.compact
      matches.select! { |match| registers?(File.binread(File.join(folder.b, match[0])), match[2]) }
      matches.map { |match| [PREFIXES[match[1]], match[2]] }
    rescue SystemCallError
      []
    end

    # Some files hold only a part of a plugin, or types of other names. Others choose a file by Fluentd's version.
    def registers?(source, name)
      written = source.scan(/register_(?:#{PREFIXES.values.join('|')}|template)[( ]+["':]([\w-]+)/).flatten
      written.empty? ? source =~ /register_|require_relative/ : written.include?(name)
    end

    # The types that are loaded already, such as those of a library that `-r` names.
    def registered
      PREFIXES.values.map { |kind| [kind, types_of(kind).keys] }
    end

    def types_of(kind)
      return Fluent::Plugin.const_get("#{kind.upcase}_REGISTRY").instance_variable_get(:@map) if V1

      holder = { "parser" => Fluent::TextParser, "formatter" => Fluent::TextFormatter }[kind]
      holder ? holder::TEMPLATE_REGISTRY.instance_variable_get(:@map) : Fluent::Plugin.instance_variable_get("@#{kind}")
    end

    # Answers with the parameters that a plugin adds to those of its base class, or gives another default.
    def parameters(call)
      kind, name, file = call.arguments.values_at("kind", "name", "file")
      require File.expand_path(file) if file
      plugin = Versions.new_plugin(kind, name, nil).class
      base = plugin.ancestors.find { |ancestor| ancestor.name =~ BASE_CLASS }
      own, inherited = [plugin, base].map do |owner|
        owner.merged_configure_proxy if owner.respond_to?(:merged_configure_proxy)
      end
      [own ? members(own, inherited) : []]
    end

    # `own` and `inherited` are the definitions of one section. The latter may be nil.
    def members(own, inherited)
      sections = own.sections.map { |name, inner| section(name, inner, inherited && inherited.sections[name]) }
      params(own) - (inherited ? params(inherited) : []) + sections.compact
    end

    def section(name, own, inherited)
      inner = members(own, inherited)
      return if inherited && inner.empty?

      { "name" => "<#{name}>", "shape" => own.multi? ? "any number" : "section", "is_required" => own.required == true,
        "members" => inner }
    end

    def params(section)
      section.params.map do |name, (_, options)|
        { "name" => name.to_s, "shape" => shape(options), "is_required" => !section.defaults.key?(name),
          "description" => Connection.text(section.descriptions[name] || options[:desc]) }
          .merge(default(name, options, section.defaults[name]))
      end
    end

    def shape(options)
      choices = options[:type] == :enum ? Array(options[:list]) : []
      Connection.text(choices.empty? ? options[:type] || "string" : choices.map { |item| "`#{item}`" }.join(" | "))
    end

    def default(name, options, value)
      return {} if value.nil? || [[], {}].include?(value)
      return { "hides_default" => true } if options[:secret] || name.to_s =~ SECRET_NAME

      is_plain = value.is_a?(Symbol) || (value.is_a?(String) && value.b =~ /\A[!-~]([ -~]*[!-~])?\z/)
      { "default" => Connection.text(is_plain ? value : value.inspect) }
    end
  end
end
