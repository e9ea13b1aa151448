-- A separate read-only script, with `call.lua` and `rq.lua`. Returns server info for
-- `diagnosis.py`.

local REQUIRED_PERMISSIONS = {
  {'publish', 'PUBLISH', ARGV[1], ''},
  {'subscribe', 'SUBSCRIBE', ARGV[1]},
  {"write Exemplar's keys", 'HSET', 'exemplar:state', 'format', ''},
  {"write RQ's keys", 'RPUSH', get_rq_key('queue', 'small'), ''},
}

-- A no-op write. A replica rejects it, and the caller then reconnects.
local probe = try_call('DEL', 'exemplar:nothing')
local write_error = type(probe) == 'table' and probe.err:match('^%u*') or ''
if write_error == 'READONLY' then return probe end

local server_info = {'write_error', write_error}
for _, section in ipairs({'server', 'memory', 'persistence', 'cluster'}) do
  local text = try_call('INFO', section)
  for name, value in string.gmatch(type(text) == 'string' and text or '', '([%w_]+):([^\r]*)') do
    table.insert(server_info, name)
    table.insert(server_info, value)
  end
end
for _, permission in ipairs(REQUIRED_PERMISSIONS) do
  if redis.acl_check_cmd and not redis.acl_check_cmd(unpack(permission, 2)) then
    table.insert(server_info, 'denied')
    table.insert(server_info, permission[1])
    break
  end
end
return server_info
