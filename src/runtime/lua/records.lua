-- A record as a script sees it: a table that reads its fields from their msgpack bytes when they are asked for.
--
-- The table itself holds only two private keys, so that every access calls a metamethod. `BYTES` is the original map.
-- `FIELDS` is false, or a table of the fields that were written and the containers that were read: each name maps to
-- its value, 1 to n list the names in order, and 0 says whether all of `BYTES` is decoded. `encode.rs` reads the same
-- layout. `fast_path.rs` adds the two keys to the current record when one is first read, so that read must not be raw.

local host = ...
local BYTES, FIELDS, REMOVED, null = host.BYTES, host.FIELDS, host.REMOVED, host.null
local Record, Array, read, read_all, without = host.Record, host.Array, host.read, host.read_all, host.without
local type, tostring, error, getmetatable, setmetatable = type, tostring, error, getmetatable, setmetatable
local next, rawget, rawset = next, rawget, rawset

---@param record table
---@param name string
---@param value any
local function store(record, name, value)
  local fields = record[FIELDS]
  if not fields then
    record[FIELDS] = { name, nil, [name] = value, [0] = false }
    return
  end
  if fields[name] == REMOVED and value ~= REMOVED then
    -- A removed field that is set again moves to the end. `false` fills its old index, in case a loop is running.
    record[BYTES], fields[name] = without(record[BYTES], name), nil
    for index = #fields, 1, -1 do
      if fields[index] == name then fields[index] = false break end
    end
  end
  if fields[name] == nil then fields[#fields + 1] = name end
  fields[name] = value
end

---@param record table
---@return table fields
local function whole(record)
  local known = record[FIELDS]
  if known and known[0] then return known end
  record[FIELDS] = read_all(record[BYTES])
  for index = 1, known and #known or 0 do
    if known[index] then store(record, known[index], known[known[index]]) end
  end
  return record[FIELDS]
end

Record.__metatable = "record"

function Record.__index(record, name)
  if type(name) ~= "string" then
    if type(name) ~= "number" then return nil end
    name = tostring(name)
  end
  local fields, value = record[FIELDS], nil
  if fields then value = fields[name] end
  if value == nil and not (fields and fields[0]) then
    local is_container
    value, is_container = read(record[BYTES], name)
    if is_container then
      store(record, name, value)
    elseif is_container == nil then
      value = whole(record)[name]
    end
  end
  if value == null or value == REMOVED then return nil end
  return value
end

function Record.__newindex(record, name, value)
  if type(name) ~= "string" then
    if type(name) ~= "number" then error("a field's name cannot be a " .. type(name), 2) end
    name = tostring(name)
  end
  if value == nil then value = REMOVED end
  store(record, name, value)
end

-- Fields that are added during the loop are not visited.
function Record.__pairs(record)
  local fields, index = whole(record), 0
  local count = #fields
  return function()
    while index < count do
      index = index + 1
      local name = fields[index]
      if name and fields[name] ~= REMOVED then return name, fields[name] end
    end
  end
end

---@param value any
---@return boolean
local function is_record(value) return type(value) == "table" and getmetatable(value) == Record.__metatable end

function _G.next(record, last)
  if not is_record(record) then return next(record, last) end
  local fields, start = whole(record), 0
  if last ~= nil then
    -- The index of the previous call is kept at -1, so that a loop need not search for it.
    start = fields[fields[-1] or 0] == last and fields[-1] or 1
    while start <= #fields and fields[start] ~= last do start = start + 1 end
  end
  for index = start + 1, #fields do
    local name = fields[index]
    if name and fields[name] ~= REMOVED then
      fields[-1] = index
      return name, fields[name]
    end
  end
  return nil
end

function _G.rawget(record, name)
  if is_record(record) then return record[name] end
  return rawget(record, name)
end

function _G.rawset(record, name, value)
  if not is_record(record) then return rawset(record, name, value) end
  record[name] = value
  return record
end

_G.null = null

function _G.ordered() return setmetatable({ [BYTES] = "\x80", [FIELDS] = false }, Record) end

function _G.array(items) return setmetatable(items or {}, Array) end
