-- Lets every event pass, and after each interval emits how often each status code was seen.

---@type table<string, any>
params = {
  key = { default = "status", description = "The field that holds the code." },
  tag = { default = "status_counts", description = "The tag of the counts." },
  interval = { type = "time", default = "1m", description = "How often they are emitted." },
}

-- In `state`, so that an edit of this file does not lose them.
state.counts = state.counts or {}

---@param record table
---@return table
function filter(_, _, record)
  local code = to_s(record[params.key]):match("^[1-5]%d%d$") or "other"
  state.counts[code] = (state.counts[code] or 0) + 1
  return record
end

function tick()
  if next(state.counts) then emit(params.tag, now(), state.counts) end
  state.counts = {}
end
