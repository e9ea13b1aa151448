-- The Redis state of the storage lease. See `ownership.py` for the protocol.

-- Returns the STATE field that holds the last renewal time for the scheme of `url`.
local function get_renewal_field(url) return 'lease_renewed_at_' .. url:match('^%w+') end

-- Returns {run_id, last renewal time, current time, latest record expiry}. The first two
-- distinguish this server from a restored copy.
function operations.read_lease_state(args)
  local last_expiry = call('ZRANGE', EXPIRY, -1, -1, 'WITHSCORES')[2]
  return {
    read_info_field('server', 'run_id') or '',
    tonumber(call('HGET', STATE, get_renewal_field(args.url)) or 0),
    NOW,
    tonumber(last_expiry or 0),
  }
end

-- Returns {renewal time, whether this Redis was a guest}. Renewal times increase strictly, even if
-- the clock is set back.
function operations.renew_lease(args)
  local field = get_renewal_field(args.url)
  local renewed_at = math.max(NOW, (call('HGET', STATE, field) or 0) + 1)
  local was_guest = call('HDEL', STATE, 'guest_run_id')
  call('HSET', STATE, field, renewed_at)
  return {renewed_at, was_guest}
end

-- Makes `allocate_chunks` record new blobs in GUEST_BLOBS.
function operations.mark_guest(args)
  call('HSET', STATE, 'guest_run_id', args.run_id)
end

-- Returns those of the entries of FREED whose blobs this server process wrote. The others are
-- postponed by args.delay_ms.
function operations.filter_guest_blobs(args)
  local run_id, own_entries = read_info_field('server', 'run_id'), {}
  for _, attachment in ipairs(args.entries) do
    local entry = ARGV[attachment]
    if call('HGET', GUEST_BLOBS, entry) == run_id then
      table.insert(own_entries, entry)
    else
      call('ZADD', FREED, 'XX', NOW + args.delay_ms, entry)
    end
  end
  return own_entries
end
