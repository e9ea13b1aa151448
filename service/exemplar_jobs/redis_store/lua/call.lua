-- Redis command wrappers. Every script starts with this file and calls Redis only through them.

-- Redis 7.2.0 to 7.2.4 format 100000000 as '1e+8', which HINCRBY rejects and HSET stores.
local function format_integers(...)
  local arguments, count = {...}, select('#', ...)
  for index = 2, count do
    local value = arguments[index]
    if type(value) == 'number' and value % 1 == 0 then
      arguments[index] = string.format('%d', value)
    end
  end
  return unpack(arguments, 1, count)
end

local function call(...) return redis.call(format_integers(...)) end
-- Returns an error as a table with the field `err`, where `call` would raise it.
local function try_call(...) return redis.pcall(format_integers(...)) end

-- Returns field `name` of INFO `section`, or nil if the ACL denies INFO.
local function read_info_field(section, name)
  local text = try_call('INFO', section)
  return type(text) == 'string' and text:match('\n' .. name .. ':([^\r]*)') or nil
end
