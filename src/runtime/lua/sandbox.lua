-- Removes the parts of Lua's library that reach outside, and limits functions that the instruction hook cannot stop.

local host = ...
local spend, out_of_memory, plain_error = host.spend, host.out_of_memory, host.plain_error
local type, error, select, tonumber, rawget = type, error, select, tonumber, rawget
local pcall, load, setmetatable, collectgarbage = pcall, load, setmetatable, collectgarbage
local rep, move, insert, remove, sort = string.rep, table.move, table.insert, table.remove, table.sort

local date = os.date
_G.os = { clock = os.clock, difftime = os.difftime, time = os.time }
-- An event's time may have a fraction, which Lua's own `os.date` rejects.
function _G.os.date(format, time) return date(format, time and time // 1) end
_G.dofile, _G.loadfile, _G.warn, string.dump = nil, nil, nil, nil

-- Errors are formatted with the hook off, so a script must not be able to change the metatable of strings.
getmetatable("").__metatable = "string"

function _G.load(text, name, _, ...) return load(text, name, "t", ...) end

function _G.collectgarbage(what) return what == "count" and collectgarbage(what) or 0 end

-- A finalizer runs with the hook off.
function _G.setmetatable(subject, metatable)
  if type(metatable) == "table" and rawget(metatable, "__gc") ~= nil then error("`__gc` is not available", 2) end
  return setmetatable(subject, metatable)
end

---@param succeeded boolean
local function outcome(succeeded, ...)
  if succeeded then return true, ... end
  local problem = plain_error((...))
  if problem == "not enough memory" then out_of_memory() end
  return false, problem
end

function _G.pcall(...) return outcome(pcall(...)) end

---@param handler function
---@param succeeded boolean
local function handled(handler, succeeded, ...)
  if succeeded then return true, ... end
  return false, (handler((...)))
end

-- The handler of an error that the hook raised would run inside the hook, so it is called afterwards.
function _G.xpcall(call, handler, ...) return handled(handler, outcome(pcall(call, ...))) end

-- The following functions loop in C without allocating, so no other limit would stop them.

function string.rep(text, count, separator)
  if text == "" and (separator or "") == "" then return "" end
  return rep(text, count, separator)
end

---@param first any
---@param last any
local function spend_on_range(first, last) spend(((tonumber(last) or 0) + 0.0 - (tonumber(first) or 0)) / 2) end

function table.move(from, first, last, ...)
  spend_on_range(first, last)
  return move(from, first, last, ...)
end

function table.insert(list, ...)
  if select("#", ...) > 1 and type(list) == "table" then spend_on_range(..., #list) end
  return insert(list, ...)
end

function table.remove(list, place)
  if place and type(list) == "table" then spend_on_range(place, #list) end
  return remove(list, place)
end

function table.sort(list, order)
  if type(list) == "table" then spend(16.0 * #list) end
  return sort(list, order)
end

local loaded, compile_module = {}, host.compile_module
function _G.require(name)
  if loaded[name] == nil then
    local result = compile_module(name)(name)
    loaded[name] = result == nil or result
  end
  return loaded[name]
end

-- `params` gets its configured values as it is assigned, so the script's next line already sees them.
local configure, rawset = host.configure, rawset
setmetatable(_G, {
  __newindex = function(globals, name, value) rawset(globals, name, name == "params" and configure(value) or value) end,
})
