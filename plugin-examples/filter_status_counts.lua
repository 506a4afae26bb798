-- Passes every event on unchanged, and emits a count for each status code after each interval.

---@type table<string, any>
params = {
  key = { default = "status", description = "The field that holds the status code." },
  tag = { default = "status_counts", description = "The tag of the emitted counts." },
  interval = { type = "time", default = "1m", description = "How often the counts are emitted." },
}

-- The counts are kept in `state`, so that they survive a restart or an edit of this file.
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
