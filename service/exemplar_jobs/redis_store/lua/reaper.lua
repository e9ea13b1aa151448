-- The reaper, and the metrics for /readyz and /metrics.

-- Limits one reaper call to a few milliseconds of server time.
local REAP_LIMIT = 200

local function list_overdue(key)
  return call('ZRANGE', key, '-inf', NOW, 'BYSCORE', 'LIMIT', 0, REAP_LIMIT)
end

-- Re-enqueues waiting jobs whose RQ jobs were dequeued by a dead worker or removed by an RQ tool.
local function restore_rq_jobs(queue)
  local function enqueue_ids(ids)
    for index = #ids, 1, -1 do
      local job = call('ZSCORE', get_waiting_key(queue), ids[index]) and load_job(ids[index])
      if job then
        rq.rewrite_job(job)
        rq.push_job(job, true)
        changed_groups[GROUP_BY_QUEUE[queue]] = true
      end
    end
  end
  enqueue_ids(rq.pop_intermediate_ids(queue))
  if rq.count_queued(queue) >= call('ZCARD', get_waiting_key(queue)) then return end
  local is_enqueued, missing_ids = {}, {}
  for _, id in ipairs(rq.list_queued_ids(queue)) do is_enqueued[id] = true end
  for _, id in ipairs(call('ZRANGE', get_waiting_key(queue), 0, -1)) do
    if not is_enqueued[id] then table.insert(missing_ids, id) end
  end
  enqueue_ids(missing_ids)
end

-- Returns the number of API keys, from which workers derive their number of spare consumers.
function operations.count_keys()
  return tonumber(call('HGET', STATE, 'n_keys') or 0)
end

local function set_key_count(n_keys)
  -- Redis rejects this write at maxmemory, which must not stop the reaper.
  if n_keys ~= operations.count_keys() then try_call('HSET', STATE, 'n_keys', n_keys) end
end

-- Returns {whether more entries are overdue, ids of the jobs whose leases expired}.
function operations.reap_expired(args)
  local abandoned_ids, expired_handles, expired_keys = {}, {}, list_overdue(EXPIRY)
  if args.expire_leases then
    abandoned_ids, expired_handles = list_overdue(LEASES), list_overdue(STAGED)
  end
  for _, id in ipairs(abandoned_ids) do
    local job = load_job(id)
    if job then retry_or_fail(job) else call('ZREM', LEASES, id) end
  end
  for _, handle in ipairs(expired_handles) do unstage_blob(handle) end
  for _, key in ipairs(expired_keys) do
    local kind, id = key:match('^' .. PREFIX .. '(%a+):(.*)')
    local job = kind == 'job' and load_job(id)
    if job then
      remove_job(job)
    elseif kind == 'dataset' then
      remove_dataset(id)
    else
      delete_record(key)
    end
  end
  for _, queue in ipairs(QUEUES) do
    restore_rq_jobs(queue)
    rq.update_registries(queue)
  end
  -- Records that the server has a replica, in case that disconnects before the next write.
  count_replicas()
  if args.n_keys then set_key_count(args.n_keys) end
  local has_more = math.max(#abandoned_ids, #expired_handles, #expired_keys) == REAP_LIMIT
  return {has_more and 1 or 0, abandoned_ids}
end

-- Read-only, so that it also works at maxmemory.
function operations.read_metrics()
  local queued, workers, counters = {}, {}, {}
  for _, queue in ipairs(QUEUES) do
    queued[queue], workers[queue] = call('ZCARD', get_waiting_key(queue)), rq.count_workers(queue)
  end
  local metrics = call('HGETALL', METRICS)
  for index = 1, #metrics, 2 do counters[metrics[index]] = tonumber(metrics[index + 1]) end
  return cjson.encode({
    queued = queued, workers = workers, counters = counters, running = call('ZCARD', LEASES),
    stored_bytes = get_stored_bytes(), histogram_seconds = HISTOGRAM_SECONDS,
  })
end
