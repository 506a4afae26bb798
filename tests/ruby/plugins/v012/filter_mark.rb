# frozen_string_literal: true

require "fluent/filter"

# Appends a word to the message, or else the value of a constant.
class MarkFilter < Fluent::Filter
  Fluent::Plugin.register_filter("mark", self)
  config_param :constant, :string, default: nil

  def filter(_tag, _time, record)
    record.merge("message" => "#{record['message']} #{@constant ? Object.const_get(@constant) : 'first'}")
  end
end
