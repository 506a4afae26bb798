# frozen_string_literal: false

# Prints what each line of the standard input evaluates to, in the form in which against_ruby.rs compares it.

%w[base64 cgi date digest ipaddr json securerandom socket time uri].each { |library| require library }
$VERBOSE = nil

# The interpreter has arrays in the place of enumerators, and its own `inspect` for these two.
Enumerator.define_method(:inspect) { to_a.inspect }
URI::Generic.define_method(:inspect) { "#<URI #{self}>" }
File.define_method(:inspect) { "#<File>" }

# The names that Fluentd defines, for the event of the tests.
class Scope
  attr_reader :record, :tag, :tag_parts, :tag_prefix, :tag_suffix, :time

  def initialize
    @record = JSON.parse(ARGV.fetch(0))
    @tag = "a.b.c"
    @tag_parts = %w[a b c]
    @tag_prefix = %w[a a.b a.b.c]
    @tag_suffix = %w[a.b.c b.c c]
    @time = Time.at(1_750_000_000, 123_456_789, :nanosecond)
  end

  def evaluate(code)
    instance_eval(code)
  end
end

def outcome(code)
  Scope.new.evaluate(code).inspect.encode("UTF-8", invalid: :replace, undef: :replace).gsub("\n", '\n')
rescue StandardError, ScriptError, NoMemoryError => e
  "raises #{e.class}"
end

$stdin.each_line(chomp: true) { |code| puts outcome(code) }
