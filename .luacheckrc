std = "lua54"
max_line_length = 120
exclude_files = { "target", "tests/fixtures", "plugin-examples/tailfwd.d.lua" }

files["src/runtime/lua"] = { globals = { "os", "string", "table" } }
files["plugin-examples"] = {
  globals = { "params", "state", "parse", "filter", "tick", "format", "poll", "write" },
  read_globals = {
    "emit", "null", "ordered", "array", "to_s", "json", "regex", "now", "format_time", "parse_time", "log", "hostname",
    "http", "crypto", "base64", "ip_networks", "lookup_file",
  },
}
