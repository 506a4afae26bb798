-- Finds the row of a CSV file that has the record's value in one column, and adds its other columns to the record.

---@type table<string, any>
params = {
  table = { required = true, description = "The CSV file. It must be in `lookup_files`, and start with a header." },
  key = { required = true, description = "The name of the field, and of the column to search." },
}
local rows, columns, known = {}, {}, { [params.key] = true }
for _, row in ipairs(lookup_file.csv(params.table)) do
  rows[assert(row[params.key], "a row lacks the column of `key`")] = row
  for name in pairs(row) do
    if not known[name] then known[name], columns[#columns + 1] = true, name end
  end
end
table.sort(columns)

---@param record table
function filter(_, _, record)
  local row = rows[to_s(record[params.key])]
  if not row then return record end
  for _, name in ipairs(columns) do
    if row[name] then record[name] = row[name] end
  end
  return record
end
