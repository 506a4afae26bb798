-- Masks personal data: the listed fields, and e-mail addresses and card numbers in any string.

---@type table<string, any>
params = {
  fields = { default = { "password" }, description = "The fields to mask completely, at any depth." },
  mask = { default = "***", description = "The replacement text." },
}

local is_secret = {}
for _, name in ipairs(params.fields) do is_secret[name:lower()] = true end

local mailbox = regex([[(?<![\w.+-])[\w.+-]+(?=@[\w-]+\.\w)]])
local card = regex([[\b\d(?:[ -]?\d){12,18}\b]])

---Card numbers pass this check. Nine in ten other numbers, such as order numbers and timestamps, do not.
---@param digits string
---@return boolean
local function has_luhn_checksum(digits)
  local sum = 0
  for place = 1, #digits do
    local digit = (digits:byte(-place) - 48) * (2 - place % 2)
    sum = sum + digit // 10 + digit % 10
  end
  return sum % 10 == 0
end

---@param match table
---@return string?
local function last_four(match)
  local digits = match[0]:gsub("%D", "")
  return has_luhn_checksum(digits) and params.mask .. digits:sub(-4) or nil
end

---@param container table
local function mask(container)
  for name, value in pairs(container) do
    if is_secret[tostring(name):lower()] then
      container[name] = params.mask
    elseif type(value) == "table" then
      mask(value)
    elseif type(value) == "string" then
      container[name] = card:gsub(mailbox:gsub(value, params.mask), last_four)
    end
  end
end

---@param record table
---@return table
function filter(_, _, record)
  mask(record)
  return record
end
