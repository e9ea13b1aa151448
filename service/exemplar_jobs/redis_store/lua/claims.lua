-- Worker operations. Each is idempotent, so it can be retried after a lost reply.

local OUTPUT_TOO_LARGE_PROBLEM = cjson.encode({
  type = 'about:blank',
  title = 'Too Many Requests',
  status = 429,
  code = 'store_full',
  detail = 'The output does not fit in this API key\'s share of max_stored_bytes. ' ..
    'Delete jobs or datasets, and send the request again.',
})

local function load_claimed_job(args)
  local job = load_job(args.id)
  return job and job.token == args.token and job
end

function operations.claim(args)
  local job = load_job(args.id)
  if job and job.status == 'queued' then
    dequeue(job)
    job.started_at, job.attempts = NOW, job.attempts + 1
    set_status(job, 'running')
    call('HSET', job.key, 'token', args.token, 'started_at', NOW, 'timed_at', NOW,
      'attempts', job.attempts)
    -- Charging 1 ms per start breaks ties between owners with equal virtual runtime.
    add_virtual_runtime(job, 1)
    observe_duration('wait:' .. job.queue, NOW - job.created_at)
  elseif not job or job.token ~= args.token then
    -- A duplicate RQ job, for example from `rq requeue`, which also changes its RQ status.
    if job then rq.rewrite_job(job) end
    return false
  end
  call('ZADD', LEASES, NOW + args.lease_ms, job.id)
  local claim_fields = call('HMGET', job.key, 'header', 'timeout_ms')
  return {job.kind, job.queue, claim_fields[1], claim_fields[2], job.attempts,
    list_payloads(job.key), job.account}
end

-- Claims the first job of the first non-empty queue in args.queues. Returns {id, claim fields}.
local function claim_first_job(args)
  schedule_next_jobs()
  for _, queue in ipairs(args.queues) do
    local id = rq.dequeue_id(queue)
    if id then
      args.id = id
      local claim_fields = operations.claim(args)
      return claim_fields and {id, claim_fields}
    end
  end
  return false
end

-- Returns the earlier reply of `claim_first_job` for args.token, or false if there was none.
local function replay_claim(args)
  for _, id in ipairs(call('ZRANGE', LEASES, 0, -1)) do
    if call('HGET', get_job_key(id), 'token') == args.token then
      args.id = id
      return {id, operations.claim(args)}
    end
  end
  return false
end

-- Returns the id of the next small job whose owner is not in args.excluded_owners, or false.
function operations.find_next_small_job(args)
  return select_next_job('small', unpack(args.excluded_owners)) or false
end

-- Extends the lease. Returns the next small job's wait in milliseconds, or false if the claim is
-- stale.
function operations.renew(args)
  local job = load_claimed_job(args)
  if not job then return false end
  call('ZADD', LEASES, NOW + args.lease_ms, job.id)
  if args.progress then call('HSET', job.key, 'progress', ARGV[args.progress]) end
  charge_runtime(job)
  call('HSET', job.key, 'timed_at', NOW)
  local waiting_id = select_next_job('small', job.account)
    or call('ZRANGE', get_waiting_key('small'), 0, 0)[1]
  return NOW - (waiting_id and call('HGET', get_job_key(waiting_id), 'created_at') or NOW)
end

-- Returns whether `handles` exceed the job's reservation and take its owner past its byte ceiling.
local function exceeds_byte_ceiling(job, handles)
  local ceiling = tonumber(call('HGET', job.key, 'byte_ceiling'))
  if not ceiling then return false end
  local demand = new_demand(job.account)
  add_payload_demand(demand, handles)
  local excess = demand.bytes - demand.held - (job.reserved or 0)
  return excess > 0 and get_owner_bytes(job.account) + excess > ceiling
end

-- The operations below end an attempt. They return the job's new status, or false if the claim is
-- stale.

function operations.succeed(args)
  local job, handles = load_claimed_job(args), resolve_payloads(args.payloads)
  if job and handles and exceeds_byte_ceiling(job, handles) then
    finalize_job(job, 'failed', OUTPUT_TOO_LARGE_PROBLEM)
  elseif job and handles then
    attach_payloads(job.key, job.account, handles)
    call('HSET', job.key, 'progress', ARGV[args.progress])
    finalize_job(job, 'succeeded')
  elseif job then
    retry_or_fail(job)
  end
  for _, attachment in pairs(args.payloads) do unstage_blob(ARGV[attachment]) end
  return job and job.status
end

-- Also claims the next job with the arguments in args.next, which saves round trips.
function operations.succeed_and_claim(args)
  local status = operations.succeed(args)
  return {status or false, not status and replay_claim(args.next) or claim_first_job(args.next)}
end

function operations.fail(args)
  local job = load_claimed_job(args)
  if job then finalize_job(job, 'failed', ARGV[args.problem]) end
  return job and job.status
end

function operations.report_crash(args)
  local job = load_claimed_job(args)
  if job then retry_or_fail(job) end
  return job and job.status
end

-- Requeues a job, on args.queue if given, without counting the attempt.
function operations.requeue_job(args)
  local job = load_claimed_job(args)
  if job then
    call('HSET', job.key, 'attempts', job.attempts - 1)
    requeue_job(job, args.queue)
  end
  return job and job.status
end
