-- The job state machine. Every status transition is in this file, and each is atomic.
--
--   queued -> running -> succeeded | failed | cancelled
--      ^---------'
--
-- The job record is the source of truth. Its RQ job (see rq.lua) only notifies a worker, which must
-- then claim the record. A claim is a token and a lease: only the token's holder can finish the
-- job, and the reaper requeues it when the lease expires. Duplicate RQ jobs and late workers
-- therefore have no effect.

local LEASES = PREFIX .. 'leases'
local COMPLETION_CHANNEL = PREFIX .. 'ended'
local MAX_ATTEMPTS = 3
local HISTOGRAM_SECONDS = {0.001, 0.005, 0.025, 0.1, 0.5, 2, 10, 60, 300, 1800, 7200}
local WORKER_CRASHED_PROBLEM = cjson.encode({
  type = 'about:blank',
  title = 'Internal Server Error',
  status = 500,
  code = 'worker_crashed',
  detail = 'The process that ran this job died in each of ' .. MAX_ATTEMPTS .. ' attempts. ' ..
    'The usual cause is too little memory: send less data, or give the worker more.',
})

-- Sorted set of the job ids of `owner` by sequence, filtered by `status` if given.
local function get_listing_key(owner, status)
  return PREFIX .. 'jobs:' .. owner .. (status and ':' .. status or '')
end

-- Sorted set of the ids of the internal jobs created by the requests of `owner`.
local function get_internal_jobs_key(owner) return PREFIX .. 'internal_jobs:' .. owner end

-- Returns the job as a table, or false. `account` is the owner charged for its runtime and bytes,
-- and differs from `owner` only for internal jobs. Runtime is charged up to `timed_at`.
local function load_job(id)
  local key = get_job_key(id)
  local values = call('HMGET', key, 'status', 'owner', 'kind', 'queue', 'sequence', 'batch',
    'token', 'attempts', 'created_at', 'started_at', 'finished_at', 'error', 'ttl_ms', 'account',
    'timed_at', 'reserved', 'webhook')
  return values[1] and {
    id = id, key = key, status = values[1], owner = values[2], kind = values[3], queue = values[4],
    sequence = values[5], batch = values[6], token = values[7], attempts = tonumber(values[8]),
    created_at = values[9], started_at = values[10], finished_at = values[11], error = values[12],
    ttl_ms = values[13], account = values[14] or values[2], timed_at = values[15],
    reserved = tonumber(values[16]), has_webhook = values[17],
  }
end

local function is_active(job)
  return job.status == 'queued' or job.status == 'running'
end

-- Also updates the listings, the batch counts and the RQ job. Internal jobs are not listed and have
-- no `sequence`.
local function set_status(job, status, queue)
  if job.sequence then
    if job.status then call('ZREM', get_listing_key(job.owner, job.status), job.id) end
    call('ZADD', get_listing_key(job.owner, status), job.sequence, job.id)
  end
  if job.batch then
    if job.status then call('HINCRBY', get_batch_key(job.batch), job.status, -1) end
    call('HINCRBY', get_batch_key(job.batch), status, 1)
  end
  if job.status then rq.delete_job(job) end
  job.status, job.queue = status, queue or job.queue
  call('HSET', job.key, 'status', status, 'queue', job.queue)
  rq.write_job(job)
end

local function observe_duration(histogram, milliseconds)
  local bucket = '+Inf'
  for _, bound in ipairs(HISTOGRAM_SECONDS) do
    if milliseconds <= bound * 1000 then bucket = bound; break end
  end
  call('HINCRBY', METRICS, histogram .. ':' .. bucket, 1)
  call('HINCRBY', METRICS, histogram .. ':sum', math.max(milliseconds, 0))
end

local function enqueue(job, at_front, queue)
  set_status(job, 'queued', queue)
  start_waiting(job)
  rq.push_job(job, at_front)
end

local function dequeue(job)
  stop_waiting(job)
  rq.remove_waiting_job(job)
end

-- Moves each group's next RQ job to the queue front. With one owner, the order is already right.
local function schedule_next_jobs()
  for group in pairs(changed_groups) do
    local id = call('ZCARD', get_schedule_key(group)) > 1 and select_next_job(group)
    local job = id and rq.peek_id(group) ~= id and load_job(id)
    if job and rq.remove_queued_job(job) then
      if job.queue == group then
        rq.push_job(job, true)
      else
        stop_waiting(job)
        enqueue(job, true, group)
      end
    end
  end
end

local function charge_runtime(job)
  add_virtual_runtime(job, math.max(NOW - (job.timed_at or NOW), 0))
end

local function release_claim(job)
  call('ZREM', LEASES, job.id)
  call('HDEL', job.key, 'token', 'timed_at')
  charge_runtime(job)
end

local function requeue_job(job, queue)
  release_claim(job)
  call('HDEL', job.key, 'progress', 'started_at')
  job.started_at = nil
  enqueue(job, true, queue)
end

-- Returns the fields of JobRecord in order, with the handle of the payload named `payload`.
local function read_job_record(id, payload)
  local key = get_job_key(id)
  local record = call('HMGET', key, 'kind', 'status', 'view', 'progress', 'attempts', 'created_at',
    'started_at', 'finished_at', 'expires_at', 'error', 'batch', 'sequence', 'webhook')
  record[#record] = record[#record] and webhooks.get_state(id)
  table.insert(record, 1, id)
  table.insert(record, payload and call('HGET', key, PAYLOAD .. payload) or false)
  return record
end

local function finalize_batch(id)
  local counts = {}
  for _, status in ipairs({'queued', 'running', 'succeeded', 'failed', 'cancelled'}) do
    counts[status] = tonumber(call('HGET', get_batch_key(id), status) or 0)
  end
  webhooks.enqueue('batch.done', {id = id, counts = counts})
  call('PUBLISH', COMPLETION_CHANNEL, id)
end

-- The only transition to a final status. `problem` is the error as JSON, or nil.
local function finalize_job(job, status, problem)
  if job.status == 'queued' then
    dequeue(job)
  else
    release_claim(job)
    observe_duration('run:' .. job.kind, NOW - job.started_at)
  end
  if job.reserved then reserve_bytes(job.key, job.account, 0) end
  job.finished_at, job.error = NOW, problem
  set_status(job, status)
  call('HSET', job.key, 'finished_at', NOW)
  if problem then call('HSET', job.key, 'error', problem) end
  set_expiry(job.key, job.ttl_ms)
  call('HINCRBY', METRICS, 'ended:' .. job.kind .. ':' .. status, 1)
  if job.has_webhook then
    webhooks.enqueue('job.' .. status, {id = job.id, kind = job.kind, status = status,
      batch_id = job.batch or nil, error_code = problem and cjson.decode(problem).code})
  end
  call('PUBLISH', COMPLETION_CHANNEL, job.id)
  if job.batch then
    local active = call('HMGET', get_batch_key(job.batch), 'queued', 'running')
    if active[1] + (active[2] or 0) == 0 then finalize_batch(job.batch) end
  end
end

local function retry_or_fail(job)
  call('HINCRBY', METRICS, 'lost_attempts', 1)
  if job.attempts < MAX_ATTEMPTS then
    requeue_job(job)
  else
    finalize_job(job, 'failed', WORKER_CRASHED_PROBLEM)
  end
end

local function cancel_job(job)
  if job and is_active(job) then finalize_job(job, 'cancelled') end
end

-- Removing the last job of a batch also removes the batch.
local function remove_job(job)
  cancel_job(job)
  call('ZREM', get_listing_key(job.owner), job.id)
  call('ZREM', get_listing_key(job.owner, job.status), job.id)
  call('ZREM', get_internal_jobs_key(job.account), job.id)
  rq.delete_job(job)
  delete_record(job.key)
  if job.has_webhook then webhooks.remove_if_finished(job.id) end
  if job.batch and call('HINCRBY', get_batch_key(job.batch), 'kept', -1) == 0 then
    delete_record(get_batch_key(job.batch))
    webhooks.remove_if_finished(job.batch)
  end
end

local function read_batch_job_ids(id)
  return cjson.decode(call('HGET', get_batch_key(id), 'job_ids'))
end
