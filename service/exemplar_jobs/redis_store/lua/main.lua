-- Entry point: migrates the store to FORMAT, then runs the operation named by ARGV[1].

local function charge_existing_record(key)
  local fields, payloads = call('HMGET', key, 'owner', 'bytes'), list_payloads(key)
  add_owner_bytes(fields[1], tonumber(fields[2]), tonumber(fields[2]))
  for index = 2, #payloads, 2 do add_blob_reference(fields[1], payloads[index]) end
end

-- Format 1 had no sets of waiting jobs, dataset listings or per-owner byte counts, and its RQ jobs
-- named no callable function. Its AOF may still contain deleted data.
local function upgrade_from_format_1()
  call('HSET', STATE, 'drops', 1, 'log_dirty_since', NOW)
  for _, key in ipairs(call('KEYS', get_job_key('*'))) do
    local job = load_job(key:sub(#get_job_key('') + 1))
    charge_existing_record(key)
    if job.status == 'queued' then
      start_waiting(job)
      rq.rewrite_job(job)
    end
  end
  for _, key in ipairs(call('KEYS', get_dataset_key('*'))) do
    local fields = call('HMGET', key, 'owner', 'created_at')
    local sequence = fields[2] * 1000
    while call('ZCOUNT', get_datasets_key(fields[1]), sequence, sequence) > 0 do
      sequence = sequence + 1
    end
    index_dataset(key:sub(#get_dataset_key('') + 1), fields[1], sequence)
    charge_existing_record(key)
  end
end

-- A store in a newer format must not be modified.
local stored_format = tonumber(call('HGET', STATE, 'format'))
if stored_format and stored_format > FORMAT then
  return redis.error_reply('FORMAT the store was written by a later release of Exemplar')
end
if stored_format == 1 then upgrade_from_format_1() end
if stored_format ~= FORMAT then call('HSET', STATE, 'format', FORMAT) end

local reply = operations[ARGV[1]](cjson.decode(ARGV[2]))
schedule_next_jobs()

-- A replica's reply may be stale, and only a write detects a replica. This no-op write comes last,
-- because a script that has written is exempt from maxmemory.
local probe = try_call('DEL', PREFIX .. 'nothing')
if type(probe) == 'table' and probe.err:find('^READONLY') then return probe end
return reply
