---@meta
-- Type definitions of tailfwd's Lua API, for editors that use the Lua language server. See docs/lua.md.

---@type any
params = {}
---@type table
state = {}
---@type string
hostname = ""
---@type lightuserdata
null = nil

---@param tag string?
---@param time number?
---@param record table
function emit(tag, time, record) end

---@return table
function ordered() end

---@param items table?
---@return table
function array(items) end

---@param value any
---@return string
function to_s(value) end

---@class Regex
---@field test fun(self: Regex, text: string): boolean
---@field match fun(self: Regex, text: string): table?
---@field gsub fun(self: Regex, text: string, replacement: string | fun(match: table): string?): string

---@param source string
---@return Regex
function regex(source) end

---@return number
function now() end

---@param time number
---@param format string?
---@param zone string?
---@return string
function format_time(time, format, zone) end

---@param text string
---@param format string?
---@param zone string?
---@return number? time, string? problem
function parse_time(text, format, zone) end

---@class Json
---@field encode fun(value: any): string
---@field decode fun(text: string): any, string?
json = {}

---@alias Algorithm "md5" | "sha1" | "sha224" | "sha256" | "sha384" | "sha512"

---@class Crypto
---@field digest fun(algorithm: Algorithm, text: string, form: ("hex" | "raw")?): string
---@field hmac fun(algorithm: Algorithm, key: string, text: string, form: ("hex" | "raw")?): string
crypto = {}

---@class Base64
---@field encode fun(text: string, alphabet: "url"?): string
---@field decode fun(text: string): string?, string?
base64 = {}

---@class Networks
---@field contains fun(self: Networks, address: any): boolean

---@param networks string | string[]
---@return Networks
function ip_networks(networks) end

---@class LookupFile
---@field text fun(name: string): string
---@field lines fun(name: string): string[]
---@field csv fun(name: string, options: { separator: string?, header: boolean? }?): table[]
lookup_file = {}

---@type table<"debug" | "info" | "warn" | "error", fun(...: any)>
log = {}

---@alias Request { url: string, method: string?, headers: table<string, string?>?, body: string? }
---@alias Response { status: integer, headers: table<string, string>, body: string }

---@class Http
---@field request fun(request: Request): Response?, string?
http = {}

---@alias Chunk { id: string, count: integer, reject: fun(why: string) }
