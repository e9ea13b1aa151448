-- RQ's keys. No other file names one.
--
-- Each job has an RQ job with the same id, which is in an RQ queue or in the registry for its
-- status. It is written here in the format of RQ's JSON serializer, because RQ's client cannot run
-- inside an atomic script. It contains no user data.

local rq = {}

local RQ_JOB_DATA = '["exemplar_worker.ticket.perform", null, [], {}]'
local RQ_STATUS = {
  queued = 'queued', running = 'started', succeeded = 'finished', failed = 'failed',
  cancelled = 'canceled',
}
local REGISTRY = {started = 'wip', finished = 'finished', failed = 'failed', canceled = 'canceled'}

local function get_rq_key(kind, queue) return 'rq:' .. kind .. ':exemplar-' .. queue end
-- RQ's intermediate queue, which holds ids between dequeue and claim.
local function get_intermediate_key(queue) return get_rq_key('queue', queue) .. ':intermediate' end

-- Formats Unix time `ms` as an RQ timestamp; Redis's Lua has no date library. Years start in March,
-- which puts the leap day last. Valid until 2100.
local function format_timestamp(ms)
  if not ms then return '' end
  local days, ms_of_day = math.floor(ms / 86400000) + 671, ms % 86400000
  local year = math.floor((4 * days + 3) / 1461)
  local day = days - math.floor(1461 * year / 4)
  local month = math.floor((5 * day + 2) / 153)
  return string.format('%d-%02d-%02dT%02d:%02d:%02d.%03d000Z',
    1968 + year + (month > 9 and 1 or 0), (month + 2) % 12 + 1,
    day - math.floor((153 * month + 2) / 5) + 1,
    ms_of_day / 3600000, ms_of_day / 60000 % 60, ms_of_day / 1000 % 60, ms_of_day % 1000)
end

-- Deletes the RQ job and its registry entries, including those written by a standard RQ worker.
function rq.delete_job(job)
  local running = get_rq_key('wip', job.queue)
  for _, execution in ipairs(call('ZRANGE', 'rq:executions:' .. job.id, 0, -1)) do
    call('ZREM', running, job.id .. ':' .. execution)
  end
  for _, registry in pairs(REGISTRY) do
    call('ZREM', get_rq_key(registry, job.queue), job.id, job.id .. ':claim')
  end
  call('DEL', 'rq:job:' .. job.id, 'rq:results:' .. job.id)
end

-- The record enforces the timeout and the expiry, so the RQ job has neither.
function rq.write_job(job)
  local status, created = RQ_STATUS[job.status], format_timestamp(job.created_at)
  local cause = job.error and ': ' .. cjson.decode(job.error).code or ''
  call('HSET', 'rq:job:' .. job.id, 'origin', 'exemplar-' .. job.queue, 'status', status,
    'data', RQ_JOB_DATA, 'description', job.kind .. cause, 'timeout', -1,
    'created_at', created, 'enqueued_at', created,
    'started_at', format_timestamp(job.started_at), 'ended_at', format_timestamp(job.finished_at))
  if REGISTRY[status] then
    local entry = status == 'started' and job.id .. ':claim' or job.id
    call('ZADD', get_rq_key(REGISTRY[status], job.queue), '+inf', entry)
  end
end

function rq.rewrite_job(job)
  rq.delete_job(job)
  rq.write_job(job)
end

function rq.push_job(job, at_front)
  call(at_front and 'LPUSH' or 'RPUSH', get_rq_key('queue', job.queue), job.id)
end

function rq.remove_waiting_job(job)
  if call('LREM', get_intermediate_key(job.queue), 1, job.id) == 0 then
    call('LREM', get_rq_key('queue', job.queue), -1, job.id)
  end
end

-- Moves the first id of `queue` to the intermediate queue and returns it.
function rq.dequeue_id(queue)
  return call('LMOVE', get_rq_key('queue', queue), get_intermediate_key(queue), 'LEFT', 'RIGHT')
end

function rq.peek_id(queue) return call('LINDEX', get_rq_key('queue', queue), 0) end

-- Removes the job from its RQ queue. Returns false if it was absent, as after a dequeue.
function rq.remove_queued_job(job)
  return call('LREM', get_rq_key('queue', job.queue), -1, job.id) == 1
end

function rq.count_queued(queue) return call('LLEN', get_rq_key('queue', queue)) end
function rq.list_queued_ids(queue) return call('LRANGE', get_rq_key('queue', queue), 0, -1) end

-- Removes and returns the ids that workers have dequeued but not claimed.
function rq.pop_intermediate_ids(queue)
  local ids = call('LRANGE', get_intermediate_key(queue), 0, -1)
  call('DEL', get_intermediate_key(queue))
  return ids
end

-- Registers `queue` for RQ's tools, and unregisters its expired workers.
function rq.update_registries(queue)
  call('SADD', 'rq:queues', get_rq_key('queue', queue))
  for _, worker in ipairs(call('SMEMBERS', get_rq_key('workers', queue))) do
    if call('EXISTS', worker) == 0 then
      call('SREM', get_rq_key('workers', queue), worker)
      call('SREM', 'rq:workers', worker)
    end
  end
end

function rq.count_workers(queue)
  local count = 0
  for _, worker in ipairs(call('SMEMBERS', get_rq_key('workers', queue))) do
    count = count + call('EXISTS', worker)
  end
  return count
end
