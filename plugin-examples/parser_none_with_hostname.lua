-- Puts each line into a record without parsing it, and adds the field `hostname`.

---@type table<string, any>
params = {
  message_key = { default = "message", description = "The field for the line." },
  hostname = { default = hostname:match("^[^.]*"), description = "The host's name." },
}
assert(params.message_key ~= "hostname", "the host's name would overwrite the line")

---@param text string
---@return table record
function parse(text)
  local record = ordered()
  record[params.message_key] = text
  record.hostname = params.hostname
  return record
end
