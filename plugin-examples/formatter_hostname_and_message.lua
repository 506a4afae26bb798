-- Writes the field `hostname`, a space and the message.

---@type table<string, any>
params = {
  message_key = { default = "message", description = "The field that holds the message." },
  add_newline = { default = true, description = "End each event with a line end." },
  newline = { default = "lf", choices = { "lf", "crlf" }, description = "Which line end to write." },
}
local line_end = not params.add_newline and "" or params.newline == "crlf" and "\r\n" or "\n"

---@param record table
---@return string
function format(_, _, record) return to_s(record.hostname) .. " " .. to_s(record[params.message_key]) .. line_end end
