-- Dataset operations of the API.

-- An upload in progress has a record that holds only its byte reservation.
local function get_upload_key(id) return PREFIX .. 'upload:' .. id end

-- Sets the reservation to args.size bytes for args.ttl_ms. A size of 0 releases it.
function operations.reserve_upload(args)
  local key = get_upload_key(args.id)
  if args.size == 0 then
    delete_record(key)
    return 'ok'
  end
  local demand, reserved = new_demand(args.owner), tonumber(call('HGET', key, 'reserved') or 0)
  if args.size > reserved then
    demand.bytes, demand.held, demand.in_blobs = args.size, reserved, reserved
    local rejection = check_byte_quota(demand, args.quota)
    if rejection then return rejection end
    call('HSET', key, 'owner', args.owner)
    reserve_bytes(key, args.owner, args.size)
  end
  set_expiry(key, args.ttl_ms)
  return 'ok'
end

local function index_dataset(id, owner, sequence)
  call('ZADD', get_datasets_key(owner), sequence, id)
end

local function remove_dataset(id)
  local owner = call('HGET', get_dataset_key(id), 'owner')
  if owner then call('ZREM', get_datasets_key(owner), id) end
  delete_record(get_dataset_key(id))
end

function operations.put_dataset(args)
  local key = get_dataset_key(args.id)
  if call('EXISTS', key) == 1 then return 'ok' end
  local handles = resolve_payloads(args.payloads)
  if not handles then return 'gone' end
  local header, demand = ARGV[args.header], new_demand(args.owner)
  add_record_demand(demand, RECORD_BYTES + #header)
  add_payload_demand(demand, handles)
  -- The source upload counts too, because it is stored at the same time as the dataset.
  local source = args.payloads.dataset
  if type(source) == 'table' then
    add_payload_demand(demand, {call('HGET', get_job_key(source[2]), PAYLOAD .. 'upload') or nil})
  end
  local rejection = check_byte_quota(demand, args.quota)
  if rejection then return rejection end
  call('HSET', key, 'format', FORMAT, 'owner', args.owner, 'header', header, 'created_at', NOW)
  charge_record(key, args.owner, RECORD_BYTES + #header)
  attach_payloads(key, args.owner, handles)
  index_dataset(args.id, args.owner, reserve_sequence(1))
  set_expiry(key, args.ttl_ms)
  return 'ok'
end

function operations.read_dataset(args)
  local key = get_dataset_key(args.id)
  return is_visible(key, args.owner) and call('HMGET', key, 'header', 'expires_at')
end

-- Returns {page of {id, record}, next cursor or false}. The page ends early once its headers exceed
-- args.page_bytes.
function operations.list_datasets(args)
  local listing, page, size = get_datasets_key(args.owner), {}, 0
  local ids = list_newest(listing, args.before, args.limit + 1)
  for index, id in ipairs(ids) do
    if index > args.limit or size > args.page_bytes then
      return {page, call('ZSCORE', listing, ids[index - 1]) + 0}
    end
    local record = operations.read_dataset({id = id, owner = args.owner})
    if record then
      table.insert(page, {id, record})
      size = size + #record[1]
    end
  end
  return {page, false}
end

function operations.delete_dataset(args)
  if not is_visible(get_dataset_key(args.id), args.owner) then return false end
  remove_dataset(args.id)
  return true
end
