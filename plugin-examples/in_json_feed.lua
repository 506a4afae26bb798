-- Polls a URL for new records. The response must be a JSON array of records with increasing ids.

---@type table<string, any>
params = {
  url = { required = true, description = "The URL to poll. `?after=ID` is appended, with the last id seen." },
  id_key = { default = "id", description = "The field that holds a record's id." },
}

function poll()
  local response = assert(http.request({ url = ("%s?after=%d"):format(params.url, state.last or 0) }))
  assert(response.status == 200, "the server answered " .. response.status)
  for _, record in ipairs(assert(json.decode(response.body))) do
    local id = assert(math.tointeger(record[params.id_key]), "a record has no id")
    if id > (state.last or 0) then
      emit(nil, nil, record)
      state.last = id
    end
  end
end
