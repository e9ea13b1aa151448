-- Fair scheduling: selects the next waiting job.
--
-- The next job is the oldest one of the waiting owner with the lowest virtual runtime. An owner
-- that starts waiting gets at least the current minimum, so idle time earns no credit. Workers only
-- dequeue from the front of a queue, where `schedule_next_jobs` in jobs.lua puts that job.

local QUEUES = {'small', 'bulk', 'large'}
-- Groups of queues that are scheduled together, each in priority order.
local QUEUE_GROUPS = {small = {'small', 'bulk'}, large = {'large'}}
local GROUP_BY_QUEUE = {small = 'small', bulk = 'small', large = 'large'}

-- The groups whose next job this operation may have changed.
local changed_groups = {}

-- Sorted set of the job ids in `queue` by arrival, filtered by `owner` if given.
local function get_waiting_key(queue, owner)
  return PREFIX .. 'waiting:' .. queue .. (owner and ':' .. owner or '')
end

-- Sorted set of the waiting owners by virtual runtime, in milliseconds.
local function get_schedule_key(group) return PREFIX .. 'turns:' .. group end
-- Hash of virtual runtimes, including idle owners'. It is deleted when no owner is waiting.
local function get_runtimes_key(group) return PREFIX .. 'served:' .. group end

-- Returns the virtual runtime of `owner` in milliseconds, or nil if no owner is waiting.
local function get_virtual_runtime(group, owner)
  local min_runtime = call('ZRANGE', get_schedule_key(group), 0, 0, 'WITHSCORES')[2]
  return min_runtime and math.max(min_runtime, call('HGET', get_runtimes_key(group), owner) or 0)
end

local function add_virtual_runtime(job, milliseconds)
  local group = GROUP_BY_QUEUE[job.queue]
  local runtime = get_virtual_runtime(group, job.account)
  if not runtime then return end
  call('HSET', get_runtimes_key(group), job.account, runtime + milliseconds)
  call('ZADD', get_schedule_key(group), 'XX', runtime + milliseconds, job.account)
  changed_groups[group] = true
end

local function find_oldest_job(group, owner)
  for _, queue in ipairs(QUEUE_GROUPS[group]) do
    local id = call('ZRANGE', get_waiting_key(queue, owner), 0, 0)[1]
    if id then return id end
  end
end

-- Returns the id of the next job in `group`, skipping the owners given as further arguments.
local function select_next_job(group, ...)
  local is_excluded = {}
  for _, owner in ipairs({...}) do is_excluded[owner] = true end
  for _, owner in ipairs(call('ZRANGE', get_schedule_key(group), 0, select('#', ...))) do
    if not is_excluded[owner] then return find_oldest_job(group, owner) end
  end
end

local function start_waiting(job)
  local group, arrival = GROUP_BY_QUEUE[job.queue], job.sequence or NOW_MICROS
  call('ZADD', get_waiting_key(job.queue), arrival, job.id)
  call('ZADD', get_waiting_key(job.queue, job.account), arrival, job.id)
  if not call('ZSCORE', get_schedule_key(group), job.account) then
    call('ZADD', get_schedule_key(group), get_virtual_runtime(group, job.account) or 0, job.account)
  end
  changed_groups[group] = true
end

local function stop_waiting(job)
  local group = GROUP_BY_QUEUE[job.queue]
  call('ZREM', get_waiting_key(job.queue), job.id)
  call('ZREM', get_waiting_key(job.queue, job.account), job.id)
  if not find_oldest_job(group, job.account) then
    call('ZREM', get_schedule_key(group), job.account)
    if call('EXISTS', get_schedule_key(group)) == 0 then call('DEL', get_runtimes_key(group)) end
  end
  changed_groups[group] = true
end

local function count_waiting(owner)
  local count = 0
  for _, queue in ipairs(QUEUES) do count = count + call('ZCARD', get_waiting_key(queue, owner)) end
  return count
end

-- Returns the rejection reason if `owner` cannot queue `job_count` more jobs, or nil.
local function check_queue_quota(owner, job_count, quota)
  if job_count > compute_owner_quota(quota.jobs, 0, quota) then return 'too_many_jobs' end
  local owner_job_count = count_waiting(owner)
  local max_job_count = compute_owner_quota(quota.jobs, count_waiting() - owner_job_count, quota)
  if owner_job_count + job_count > max_job_count then return 'queue_full' end
end
