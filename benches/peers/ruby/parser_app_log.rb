require "fluent/plugin/parser"

module Fluent
  module Plugin
    # Parses `TIME [LEVEL] ADDRESS METHOD PATH -> CODE in MILLISECONDSms USER AGENT`.
    class AppLogParser < Parser
      Plugin.register_parser("app_log", self)

      config_set_default :time_format, "%Y-%m-%dT%H:%M:%S%z"

      def configure(conf)
        super
        @times = time_parser_create
      end

      def parse(text)
        time, level, remote, verb, path, arrow, code, _, took, agent = text.split(" ", 10)
        return yield(nil, nil) unless arrow == "->" && agent

        record = {
          "level" => level[1..-2], "remote" => remote, "method" => verb, "path" => path,
          "code" => code.to_i, "took" => took.to_f, "agent" => agent
        }
        yield @times.parse(time), record
      end
    end
  end
end
