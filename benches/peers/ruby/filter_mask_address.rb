require "fluent/plugin/filter"

module Fluent
  module Plugin
    # Sets the last part of an IPv4 address to zero.
    class MaskAddressFilter < Filter
      Plugin.register_filter("mask_address", self)

      config_param :key, :string, default: "remote"

      def filter(_tag, _time, record)
        address = record[@key]
        record[@key] = address.sub(/\.\d+\z/, ".0") if address
        record
      end
    end
  end
end
