# frozen_string_literal: true

require "fluent/output"

# Appends the events of each chunk to a file.
class ObjectsOutput < Fluent::ObjectBufferedOutput
  Fluent::Plugin.register_output("objects", self)
  config_param :path, :string

  def write_objects(tag, events)
    File.open(@path, "a") do |file|
      events.each { |time, record| file.puts("#{tag} #{time.to_i} #{record['message']}") }
    end
  end
end
