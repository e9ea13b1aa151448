-- Per-owner byte accounting, and each owner's quota of the global limits.

-- Bytes per owner: its records, the blobs that they reference, and its reservations.
local OWNER_BYTES = PREFIX .. 'owner_bytes'
-- The part of OWNER_BYTES that is in records, and therefore always in Redis's memory.
local OWNER_RECORD_BYTES = PREFIX .. 'owner_record_bytes'

-- Hash from blob handle to the owner's reference count. Each blob is charged once per owner.
local function get_blob_references_key(owner) return PREFIX .. 'holdings:' .. owner end

-- Adds `amount` to a hash counter and returns it. The field is deleted at zero.
local function add_count(key, field, amount)
  local count = call('HINCRBY', key, field, amount)
  if count <= 0 then call('HDEL', key, field) end
  return count
end

local function get_owner_bytes(owner) return tonumber(call('HGET', OWNER_BYTES, owner) or 0) end

local function add_owner_bytes(owner, size, in_records)
  if size ~= 0 then add_count(OWNER_BYTES, owner, size) end
  if in_records and in_records ~= 0 then add_count(OWNER_RECORD_BYTES, owner, in_records) end
end

-- Returns how many of `size` expected output bytes may be stored inline in the record.
local function get_inline_size(size) return math.min(size, 32 * 1024) end

-- Returns the size of the blob of `handle`, or 0 for an inline payload.
local function get_blob_size(handle)
  return get_blob_key(handle) and tonumber(call('HGET', get_blob_key(handle), 'bytes')) or 0
end

local function add_blob_reference(owner, handle)
  if get_blob_key(handle) and add_count(get_blob_references_key(owner), handle, 1) == 1 then
    add_owner_bytes(owner, get_blob_size(handle))
  end
end

local function remove_blob_reference(owner, handle)
  if get_blob_key(handle) and add_count(get_blob_references_key(owner), handle, -1) == 0 then
    add_owner_bytes(owner, -get_blob_size(handle))
  end
end

-- A request's storage demand. `bytes` is the total. Of these, `held` are already charged to the
-- owner, `in_blobs` are already charged to the store, and `in_records` will be stored in records.
local function new_demand(owner)
  return {owner = owner, bytes = 0, held = 0, in_blobs = 0, in_records = 0, seen = {}}
end

local function add_record_demand(demand, size)
  demand.bytes, demand.in_records = demand.bytes + size, demand.in_records + size
end

local function add_payload_demand(demand, handles)
  for _, handle in pairs(handles) do
    add_record_demand(demand, #handle)
    if get_blob_key(handle) and not demand.seen[handle] then
      local size = get_blob_size(handle)
      demand.seen[handle] = true
      demand.bytes, demand.in_blobs = demand.bytes + size, demand.in_blobs + size
      demand.held = demand.held
        + size * call('HEXISTS', get_blob_references_key(demand.owner), handle)
    end
  end
end

-- Returns an owner's quota: quota.percent of the part of `limit` that other owners do not use.
local function compute_owner_quota(limit, other_usage, quota)
  return math.ceil((limit - other_usage) * quota.percent / 100)
end

local function exceeds_owner_quota(counts, owner, size, limit, quota)
  local owner_usage, total = tonumber(call('HGET', counts, owner) or 0), 0
  for _, count in ipairs(call('HVALS', counts)) do total = total + count end
  return owner_usage + size > compute_owner_quota(limit, total - owner_usage, quota)
end

-- Returns the rejection reason for `demand`, or nil if it fits.
local function check_byte_quota(demand, quota)
  if demand.bytes > compute_owner_quota(quota.bytes, 0, quota) then return 'too_many_bytes' end
  if demand.in_records > compute_owner_quota(quota.redis_bytes, 0, quota) then
    return 'too_many_redis_bytes'
  end
  if exceeds_owner_quota(OWNER_BYTES, demand.owner, demand.bytes - demand.held, quota.bytes, quota)
    or get_stored_bytes() + demand.bytes - demand.in_blobs > quota.bytes then
    return 'store_full'
  end
  if exceeds_owner_quota(OWNER_RECORD_BYTES, demand.owner, demand.in_records,
      quota.redis_bytes, quota)
    or get_redis_bytes() + demand.in_records > quota.redis_bytes then
    return 'redis_full'
  end
end

-- Returns an owner's hard limit for outputs that exceed their reservation: halfway between its
-- quota and quota.bytes. Returns false if quota.percent is 100.
local function compute_byte_ceiling(quota)
  return quota.percent < 100 and math.ceil(quota.bytes * (100 + quota.percent) / 200)
end
