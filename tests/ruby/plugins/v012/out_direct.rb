# frozen_string_literal: true

require "fluent/output"

# Appends each event to a file, without a buffer.
class DirectOutput < Fluent::Output
  Fluent::Plugin.register_output("direct", self)
  config_param :path, :string

  def emit(tag, events, chain)
    File.open(@path, "a") { |file| events.each { |_time, record| file.puts("#{tag} #{record['message']}") } }
    chain.next
  end
end
