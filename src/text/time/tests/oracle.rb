# frozen_string_literal: true

# Answers each line of JSON with what Ruby makes of it. With RUBYOPT=-rfluent/time, Fluentd's parser reads the times.

require "json"
require "time"

def parse(text, format)
  return Fluent::TimeParser.new(format).parse(text) if defined?(Fluent::TimeParser)

  format ? Time.strptime(text, format) : Time.parse(text)
end

def read(question)
  Time.define_singleton_method(:now) { Time.at(question["now"]) }
  time = parse(question["text"], question["format"])
  [time.to_i, time.nsec]
end

def write(question)
  zone = question["zone"]
  Time.at(question["seconds"], question["nanos"], :nsec, in: zone).strftime(question["format"])
end

def answer(question)
  ENV["TZ"] = question["host"]
  question.key?("text") ? read(question) : write(question)
rescue StandardError
  nil
end

$stdin.read.force_encoding("UTF-8").each_line { |line| puts JSON.generate(answer(JSON.parse(line))) }
