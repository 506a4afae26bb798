require "fluent/plugin/filter"

module Fluent
  module Plugin
    # Adds the class of a request's status code, and whether the request was slow.
    class ClassifyRequestFilter < Filter
      Plugin.register_filter("classify_request", self)

      config_param :slow_milliseconds, :float, default: 500.0

      def filter(_tag, _time, record)
        record["code_class"] = "#{record['code'] / 100}xx"
        record["slow"] = record["took"] > @slow_milliseconds
        record
      end
    end
  end
end
