-- State of garbage collection: the blobs pending deletion, and the schedule of orphan scans and AOF
-- rewrites. `garbage_collection.py` performs the tasks.

local FREED_BATCH_SIZE = 100
-- How long a task stays leased to one process.
local GC_LEASE_MS = 10000

local function lease_freed_blobs()
  local entries = call('ZRANGE', FREED, '-inf', NOW, 'BYSCORE', 'LIMIT', 0, FREED_BATCH_SIZE)
  for _, entry in ipairs(entries) do call('ZADD', FREED, NOW + GC_LEASE_MS, entry) end
  return entries
end

-- Returns true at most once per `interval_ms`. `field` of STATE holds the last such time.
local function try_start_interval(field, interval_ms)
  if NOW < (call('HGET', STATE, field) or 0) + interval_ms then return false end
  call('HSET', STATE, field, NOW)
  return true
end

-- Leases the due tasks. Writes nothing if there are none.
function operations.lease_gc_tasks(args)
  local store_id, dirty_since, deletion_count =
    unpack(call('HMGET', STATE, 'store_id', 'log_dirty_since', 'drops'))
  local is_scan_due = store_id and args.url and try_start_interval('searched_at', args.interval_ms)
  local is_rewrite_due = dirty_since and NOW >= dirty_since + args.interval_ms
    and try_start_interval('rewrite_begun_at', args.interval_ms / 4)
  local is_renewal_due = store_id and args.url
    and try_start_interval('lease_checked_at', args.renewal_ms)
  return {store_id, lease_freed_blobs(), is_renewal_due or false, is_scan_due or false,
    is_rewrite_due and tonumber(deletion_count)}
end

-- Returns the args.entries that are still in FREED, which a fail-over may have changed.
function operations.filter_freed(args)
  local entries = {}
  for _, attachment in ipairs(args.entries) do
    if call('ZSCORE', FREED, ARGV[attachment]) then table.insert(entries, ARGV[attachment]) end
  end
  return entries
end

function operations.remove_freed(args)
  for _, attachment in ipairs(args.entries) do
    call('ZREM', FREED, ARGV[attachment])
    call('HDEL', GUEST_BLOBS, ARGV[attachment])
  end
  return lease_freed_blobs()
end

function operations.free_orphans(args)
  local orphan_count = 0
  for _, id in ipairs(args.ids) do
    if call('EXISTS', get_blob_key('@' .. id)) == 0 then
      orphan_count = orphan_count + call('ZADD', FREED, 'NX', NOW, id .. ' ' .. args.url)
    end
  end
  return orphan_count
end

-- Data deleted during the rewrite may still be in the AOF, which then stays dirty.
function operations.record_aof_rewrite(args)
  local deletion_count, started_at = unpack(call('HMGET', STATE, 'drops', 'rewrite_begun_at'))
  if tonumber(deletion_count) == args.deletion_count then
    call('HDEL', STATE, 'log_dirty_since')
  elseif started_at then
    call('HSET', STATE, 'log_dirty_since', started_at)
  end
end
