-- Posts each chunk to a URL, as a JSON array of events.

---@type table<string, any>
params = {
  url = { required = true, description = "Where to post." },
  token = { type = "string", secret = true, description = "Sent as a bearer token." },
}

---@param tag string
---@param events fun(): number?, table
---@param chunk Chunk
function write(tag, events, chunk)
  local lines = {}
  for time, record in events do
    lines[#lines + 1] = json.encode({ tag = tag, at = format_time(time, "%FT%T.%NZ", "UTC"), record = record })
  end
  local response = assert(http.request({
    url = params.url,
    body = "[" .. table.concat(lines, ",") .. "]",
    headers = {
      ["Content-Type"] = "application/json",
      ["Idempotency-Key"] = chunk.id,
      Authorization = params.token and "Bearer " .. params.token,
    },
  }))
  if response.status == 400 then return chunk.reject(response.body) end
  assert(response.status // 100 == 2, "the server answered " .. response.status)
end
