-- Records: the hashes that describe jobs, datasets and batches.

local FORMAT = 2
local EXPIRY = PREFIX .. 'expiry'
local METRICS = PREFIX .. 'metrics'
local PAYLOAD = 'payload:'
-- Approximate memory use of a record's short fields, index entries and RQ job.
local RECORD_BYTES = 2048

local function get_job_key(id) return PREFIX .. 'job:' .. id end
local function get_dataset_key(id) return PREFIX .. 'dataset:' .. id end
local function get_batch_key(id) return PREFIX .. 'batch:' .. id end
-- Sorted set of the dataset ids of `owner` by sequence.
local function get_datasets_key(owner) return PREFIX .. 'datasets:' .. owner end

-- Returns the first of `count` unique sequence numbers. They are microsecond timestamps, because a
-- counter in a cursor would leak other owners' activity.
local function reserve_sequence(count)
  local first = math.max(NOW_MICROS, (call('HGET', STATE, 'sequence') or 0) + 1)
  call('HSET', STATE, 'sequence', first + count - 1)
  return first
end

local function list_newest(listing, before, count)
  return call('ZRANGE', listing, before and before - 1 or '+inf', '-inf', 'BYSCORE', 'REV',
    'LIMIT', 0, count)
end

-- Returns whether the record at `key` belongs to `owner` and has not expired.
local function is_visible(key, owner)
  local record = call('HMGET', key, 'owner', 'expires_at')
  return record[1] == owner and (not record[2] or tonumber(record[2]) > NOW)
end

local function set_expiry(key, milliseconds)
  call('HSET', key, 'expires_at', NOW + milliseconds)
  call('ZADD', EXPIRY, NOW + milliseconds, key)
end

-- Maps {name = source} to {name = handle}, or returns nil if a payload is missing. A source is the
-- ARGV index of a handle, or {kind, id, name} of a payload in another record.
local function resolve_payloads(sources)
  local handles = {}
  for name, source in pairs(sources) do
    local handle
    if type(source) == 'number' then
      handle = ARGV[source]
    else
      handle = call('HGET', PREFIX .. source[1] .. ':' .. source[2], PAYLOAD .. source[3])
    end
    if not handle or not payload_exists(handle) then return nil end
    handles[name] = handle
  end
  return handles
end

local function charge_record(key, owner, size)
  charge_bytes(key, size)
  add_owner_bytes(owner, size, size)
end

-- Sets the record's reservation to `size` bytes, which count against the quota of `owner`.
local function reserve_bytes(key, owner, size)
  local previous_size = tonumber(call('HGET', key, 'reserved') or 0)
  if size == previous_size then return end
  call('HSET', key, 'reserved', size)
  add_owner_bytes(owner, size - previous_size,
    get_inline_size(size) - get_inline_size(previous_size))
end

local function attach_payloads(key, owner, handles)
  for name, handle in pairs(handles) do
    call('HSET', key, PAYLOAD .. name, handle)
    retain_blob(handle)
    unstage_blob(handle)
    add_blob_reference(owner, handle)
    charge_record(key, owner, #handle)
  end
end

-- Returns the record's payloads as a flat list of names and handles.
local function list_payloads(key)
  local payloads = {}
  for _, field in ipairs(call('HKEYS', key)) do
    if field:sub(1, #PAYLOAD) == PAYLOAD then
      table.insert(payloads, field:sub(#PAYLOAD + 1))
      table.insert(payloads, call('HGET', key, field))
    end
  end
  return payloads
end

-- Deletes the record at `key`, releases its payloads, and deletes its idempotency key.
local function delete_record(key)
  call('ZREM', EXPIRY, key)
  local fields = call('HMGET', key, 'account', 'owner', 'bytes', 'idempotency')
  local owner, idempotency = fields[1] or fields[2], fields[4]
  local payloads = list_payloads(key)
  for index = 2, #payloads, 2 do
    remove_blob_reference(owner, payloads[index])
    release_blob(payloads[index])
  end
  if idempotency and call('HGET', idempotency, 'record') == key then call('DEL', idempotency) end
  reserve_bytes(key, owner, 0)
  add_owner_bytes(owner, -(fields[3] or 0), -(fields[3] or 0))
  delete_and_refund(key)
end
