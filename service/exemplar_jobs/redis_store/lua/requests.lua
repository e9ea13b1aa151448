-- Job and batch operations of the API.

local function get_idempotency_key(args)
  return PREFIX .. 'idempotency:' .. args.owner .. ':' .. args.idempotency.key
end

-- Returns {outcome, current record of the job or batch `id`}.
local function build_reply(outcome, owner, id)
  local query = {owner = owner, id = id, payload = 'result'}
  return {outcome, operations.read_job(query) or operations.read_batch(query)}
end

-- Returns the result of an earlier request with this idempotency key, or false.
function operations.replay(args)
  local previous = call('HMGET', get_idempotency_key(args), 'fingerprint', 'record', 'id')
  if not previous[1] or not is_visible(previous[2], args.owner) then return false end
  if previous[1] ~= args.idempotency.fingerprint then return {'conflict', false} end
  return build_reply('replayed', args.owner, previous[3])
end

-- `job` is a NewJob that `prepare_jobs` has completed.
local function create_job(job, owner, account, quota)
  job.key, job.owner, job.account, job.created_at = get_job_key(job.id), owner, account, NOW
  call('HSET', job.key, 'format', FORMAT, 'owner', owner, 'kind', job.kind,
    'header', ARGV[job.header], 'view', ARGV[job.view], 'attempts', 0, 'created_at', NOW,
    'timeout_ms', job.timeout_ms, 'ttl_ms', job.ttl_ms)
  if job.sequence then
    call('HSET', job.key, 'sequence', job.sequence)
    call('ZADD', get_listing_key(owner), job.sequence, job.id)
  end
  if job.batch then call('HSET', job.key, 'batch', job.batch) end
  if account ~= owner then call('HSET', job.key, 'account', account) end
  local byte_ceiling = compute_byte_ceiling(quota)
  if byte_ceiling then call('HSET', job.key, 'byte_ceiling', byte_ceiling) end
  if job.reserved > 0 then reserve_bytes(job.key, account, job.reserved) end
  charge_record(job.key, account, job.size)
  attach_payloads(job.key, account, job.handles)
  if job.webhook then webhooks.create(job.webhook, job.id, job.key, owner) end
  enqueue(job)
end

-- Resolves each job's payloads. Returns the total demand, or nil if a payload is missing. With
-- several owners, the demand includes the expected output bytes.
local function prepare_jobs(jobs, owner, quota)
  local demand = new_demand(owner)
  for _, job in ipairs(jobs) do
    job.handles = resolve_payloads(job.payloads)
    if not job.handles then return nil end
    job.size = RECORD_BYTES + #ARGV[job.header] + #ARGV[job.view]
    job.reserved = compute_byte_ceiling(quota) and job.output_bytes or 0
    add_record_demand(demand, job.size + get_inline_size(job.reserved))
    demand.bytes = demand.bytes + job.reserved - get_inline_size(job.reserved)
    add_payload_demand(demand, job.handles)
    if job.webhook then add_record_demand(demand, webhooks.get_size(job.webhook)) end
  end
  return demand
end

-- Returns the rejection reason, or nil. A permanent reason takes precedence over a transient one.
local function check_quotas(demand, job_count, quota)
  local byte_rejection = check_byte_quota(demand, quota)
  if byte_rejection and byte_rejection:find('^too_many') then return byte_rejection end
  return check_queue_quota(demand.owner, job_count, quota) or byte_rejection
end

-- Accepts one job, or the batch args.batch, atomically. Returns {outcome, record or false}.
function operations.accept(args)
  local id = args.batch or args.jobs[1].id
  local record = args.batch and get_batch_key(id) or get_job_key(id)
  if call('EXISTS', record) == 1 then return build_reply('accepted', args.owner, id) end
  local replayed = args.idempotency and operations.replay(args)
  if replayed then return replayed end

  local demand = prepare_jobs(args.jobs, args.owner, args.quota)
  if not demand then return {'gone', false} end
  if args.webhook then add_record_demand(demand, webhooks.get_size(args.webhook)) end
  local rejection = check_quotas(demand, #args.jobs, args.quota)
  if rejection then return {rejection, false} end

  local first, ids = reserve_sequence(#args.jobs), {}
  for index, job in ipairs(args.jobs) do
    job.sequence, job.batch, ids[index] = first + index - 1, args.batch, job.id
    create_job(job, args.owner, args.owner, args.quota)
  end
  if args.batch then
    call('HSET', record, 'format', FORMAT, 'owner', args.owner, 'job_ids', cjson.encode(ids),
      'kept', #ids)
    if args.webhook then webhooks.create(args.webhook, id, record, args.owner) end
  end
  if args.idempotency then
    local key = get_idempotency_key(args)
    call('HSET', key, 'fingerprint', args.idempotency.fingerprint, 'record', record, 'id', id)
    call('HSET', record, 'idempotency', key)
  end
  return build_reply('accepted', args.owner, id)
end

-- Accepts an internal job for args.account. One per account is always accepted, so that a full
-- queue or store does not block downloads. It expires even if it never runs, because its request
-- may be aborted.
function operations.accept_internal(args)
  local job, listing = args.job, get_internal_jobs_key(args.account)
  if call('EXISTS', get_job_key(job.id)) == 1 then return 'ok' end
  local demand = prepare_jobs({job}, args.account, args.quota)
  if not demand then return 'gone' end
  if job.kind == 'export' then
    -- An exported table is about as large as its input and result together.
    job.reserved, demand.bytes = demand.bytes, 2 * demand.bytes
  end
  if call('EXISTS', listing) == 1 then
    local rejection = check_queue_quota(args.account, 1, args.quota)
      or check_byte_quota(demand, args.quota) and 'store_full'
    if rejection then return rejection end
  elseif check_byte_quota(demand, args.quota) then
    job.reserved = 0
  end
  create_job(job, args.owner, args.account, args.quota)
  call('ZADD', listing, NOW_MICROS, job.id)
  set_expiry(get_job_key(job.id), job.timeout_ms + job.ttl_ms)
  return 'ok'
end

function operations.read_job(args)
  return is_visible(get_job_key(args.id), args.owner) and read_job_record(args.id, args.payload)
end

function operations.read_contents(args)
  local key = get_job_key(args.id)
  return is_visible(key, args.owner) and {call('HGET', key, 'header'), list_payloads(key)}
end

-- Returns the ids in args.ids or args.batch that match the filters, newest first.
local function filter_jobs(args)
  local ids = args.ids
  if not ids then
    ids = is_visible(get_batch_key(args.batch), args.owner) and read_batch_job_ids(args.batch) or {}
  end
  local matches, sequences = {}, {}
  for _, id in ipairs(ids) do
    local job = call('HMGET', get_job_key(id), 'owner', 'sequence', 'status', 'batch')
    local sequence = tonumber(job[2])
    if job[1] == args.owner and sequence < (args.before or math.huge)
      and job[3] == (args.status or job[3]) and job[4] == (args.batch or job[4]) then
      table.insert(matches, id)
      sequences[id] = sequence
    end
  end
  table.sort(matches, function(left, right) return sequences[left] > sequences[right] end)
  return matches
end

-- Returns {page of records, next cursor or false}.
function operations.list_jobs(args)
  local ids
  if args.ids or args.batch then
    ids = filter_jobs(args)
  else
    ids = list_newest(get_listing_key(args.owner, args.status), args.before, args.limit + 1)
  end
  local page = {}
  for index = 1, math.min(#ids, args.limit) do
    if is_visible(get_job_key(ids[index]), args.owner) then
      table.insert(page, read_job_record(ids[index], args.payload))
    end
  end
  return {page, #ids > args.limit and call('HGET', get_job_key(ids[args.limit]), 'sequence')}
end

function operations.cancel_job(args)
  if is_visible(get_job_key(args.id), args.owner) then cancel_job(load_job(args.id)) end
  return operations.read_job(args)
end

function operations.delete_job(args)
  if not is_visible(get_job_key(args.id), args.owner) then return false end
  remove_job(load_job(args.id))
  return true
end

function operations.read_batch(args)
  local key = get_batch_key(args.id)
  if not is_visible(key, args.owner) then return false end
  local counts = call('HMGET', key, 'queued', 'running', 'succeeded', 'failed', 'cancelled')
  return {args.id, call('HGET', key, 'job_ids'), counts, webhooks.get_state(args.id)}
end

function operations.cancel_batch(args)
  if not is_visible(get_batch_key(args.id), args.owner) then return false end
  local ids = read_batch_job_ids(args.id)
  -- In reverse order, because LREM searches from the tail of the queue.
  for index = #ids, 1, -1 do cancel_job(load_job(ids[index])) end
  return operations.read_batch(args)
end
