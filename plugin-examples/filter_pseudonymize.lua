-- Replaces fields with a keyed hash, so that equal values stay equal and cannot be guessed without the key.

---@type table<string, any>
params = {
  key = { required = true, secret = true, description = "The key of the hash." },
  fields = { type = "array", required = true, description = "The fields to replace." },
  keep_networks = { type = "array", default = {}, description = "An address in one of these networks is kept." },
}
local kept = ip_networks(params.keep_networks)

---@param record table
function filter(_, _, record)
  for _, name in ipairs(params.fields) do
    local value = record[name]
    if value ~= nil and not kept:contains(value) then record[name] = crypto.hmac("sha256", params.key, to_s(value)) end
  end
  return record
end
