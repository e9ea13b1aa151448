-- Replication: how many replicas must acknowledge a write before the API responds.

-- Returns the replication id, the count of online replicas, and the count that must acknowledge.
--
-- A primary without online replicas may be partitioned from one that is being promoted, so it still
-- requires one until its replication id changes: at a restart or a promotion, or after
-- `repl-backlog-ttl` without replicas.
local function count_replicas()
  local text = try_call('INFO', 'replication')
  if type(text) ~= 'string' then return '', 0, 0 end
  local replication_id = text:match('master_replid:(%x+)') or ''
  local _, online_count = text:gsub('state=online', '')
  local had_replica = call('HGET', STATE, 'replicated_id') == replication_id
  if online_count > 0 and not had_replica then
    try_call('HSET', STATE, 'replicated_id', replication_id)
  end
  return replication_id, online_count, math.max(online_count, had_replica and 1 or 0)
end

function operations.is_replica_missing()
  local _, online_count, required_count = count_replicas()
  return online_count < required_count
end

-- WAIT and WAITAOF wait for the last write of their own connection, so this makes one. It follows
-- all earlier writes in the log, those of other connections too. `PendingWrite` reads the reply.
function operations.write_barrier()
  -- A script that has written is exempt from maxmemory, under which deletes must still work.
  call('DEL', PREFIX .. 'nothing')
  call('HINCRBY', STATE, 'barriers', 1)
  local replication_id, _, required_count = count_replicas()
  return {replication_id, required_count, read_info_field('memory', 'maxmemory_policy') or false}
end
