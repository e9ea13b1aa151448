-- Webhooks. Each has a record of its own, under the id of its job or batch, which it may outlive.
--
--   waiting -> pending -> delivered | failed
--
-- A pending webhook is indexed by three nested sorted sets, each scored by its earliest due time:
-- an endpoint's set holds webhooks, an origin's holds endpoints, and WEBHOOKS holds origins. A
-- receiver's backlog is therefore skipped in one step. Origins are per owner. A lease only
-- postpones the due time, so a dead sender needs no cleanup.

local webhooks = {}

local WEBHOOKS = PREFIX .. 'webhooks'
-- A list of at most one item, on which idle senders block.
local WEBHOOKS_DUE = PREFIX .. 'webhooks_due'
-- A hash from an endpoint with pending webhooks to the timestamp before which none is sent.
local THROTTLES = PREFIX .. 'webhook_throttles'
-- Disabled URLs count against no quota, so their lifetime and number are bounded.
local DISABLED_URL_TTL_MS = 30 * 24 * 3600 * 1000
local MAX_DISABLED_URLS = 1000

local function get_webhook_key(id) return PREFIX .. 'webhook:' .. id end

-- A sorted set of the owner's URLs that answered 410, scored by expiry. It holds digests, since
-- a URL may contain a token and must not outlive its webhook.
local function get_disabled_urls_key(owner) return PREFIX .. 'disabled_urls:' .. owner end

local function disable_url(owner, url)
  local key = get_disabled_urls_key(owner)
  call('ZADD', key, NOW + DISABLED_URL_TTL_MS, redis.sha1hex(url))
  call('ZREMRANGEBYRANK', key, 0, -MAX_DISABLED_URLS - 1)
  call('PEXPIRE', key, DISABLED_URL_TTL_MS)
end

local function is_url_disabled(owner, url)
  return tonumber(call('ZSCORE', get_disabled_urls_key(owner), redis.sha1hex(url)) or 0) > NOW
end

function operations.enable_webhook_url(args)
  return call('ZREM', get_disabled_urls_key(args.owner), redis.sha1hex(args.url))
end

-- Returns 1 if `owner` had disabled URLs, and otherwise 0.
function webhooks.clear_disabled_urls(owner) return call('DEL', get_disabled_urls_key(owner)) end

-- Returns `timestamp`, or the end of the endpoint's throttle if that is later.
local function apply_throttle(endpoint, timestamp)
  local throttle_end = call('HGET', THROTTLES, endpoint)
  return throttle_end and tonumber(throttle_end) > tonumber(timestamp) and throttle_end
    or timestamp
end

function webhooks.get_origin_key_prefix(owner) return WEBHOOKS .. ':' .. owner .. ':' end

-- Returns the bytes charged for `new_webhook`, a NewWebhook.
function webhooks.get_size(new_webhook) return RECORD_BYTES + #new_webhook.url end

function webhooks.create(new_webhook, id, subject, owner)
  local key = get_webhook_key(id)
  local origin = webhooks.get_origin_key_prefix(owner) .. new_webhook.origin
  call('HSET', key, 'format', FORMAT, 'owner', owner, 'subject', subject, 'url', new_webhook.url,
    'origin', origin, 'endpoint', origin .. ':' .. new_webhook.endpoint,
    'status', 'waiting', 'attempts', 0, 'uses_owner_secret', 1)
  call('HSET', subject, 'webhook', 1)
  charge_record(key, owner, webhooks.get_size(new_webhook))
end

-- Sets the due time of webhook `id` to `due_at`, or unschedules it if that is nil.
function webhooks.schedule(id, due_at)
  local endpoint, origin = unpack(call('HMGET', get_webhook_key(id), 'endpoint', 'origin'))
  local member = id
  for _, set in ipairs({endpoint, origin, WEBHOOKS}) do
    if due_at then call('ZADD', set, due_at, member) else call('ZREM', set, member) end
    member, due_at = set, call('ZRANGE', set, 0, 0, 'WITHSCORES')[2]
    if set == endpoint then
      if due_at then due_at = apply_throttle(set, due_at) else call('HDEL', THROTTLES, set) end
    end
  end
end

function webhooks.notify_sender()
  if call('EXISTS', WEBHOOKS_DUE) == 0 then call('RPUSH', WEBHOOKS_DUE, 1) end
end

-- Called when the job or batch is finalized. `event_data` is the event's `data`.
function webhooks.enqueue(event_type, event_data)
  local key = get_webhook_key(event_data.id)
  if call('HGET', key, 'status') ~= 'waiting' then return end
  call('HSET', key, 'status', 'pending', 'next_attempt_at', NOW,
    'event', cjson.encode({type = event_type, timestamp = NOW, data = event_data}))
  call('HINCRBY', METRICS, 'webhooks:pending', 1)
  webhooks.schedule(event_data.id, NOW)
  webhooks.notify_sender()
end

function webhooks.dequeue(id)
  webhooks.schedule(id, nil)
  call('HINCRBY', METRICS, 'webhooks:pending', -1)
end

-- Returns JSON with the fields of the Webhook schema except `id`, or false.
function webhooks.get_state(id)
  local names = {'url', 'status', 'attempts', 'last_error', 'next_attempt_at', 'delivered_at'}
  local values, state = call('HMGET', get_webhook_key(id), unpack(names)), {}
  for index, name in ipairs(names) do state[name] = values[index] or cjson.null end
  if state.next_attempt_at ~= cjson.null then
    local endpoint = call('HGET', get_webhook_key(id), 'endpoint')
    state.next_attempt_at = apply_throttle(endpoint, state.next_attempt_at)
  end
  return values[1] and cjson.encode(state)
end

-- Removes a webhook, sent or not.
function webhooks.remove(id)
  local status = call('HGET', get_webhook_key(id), 'status')
  if status == 'pending' then webhooks.dequeue(id) end
  if status then delete_record(get_webhook_key(id)) end
end

-- Removes the webhook if it is not pending and its job or batch has been removed.
function webhooks.remove_if_finished(id)
  local status, subject = unpack(call('HMGET', get_webhook_key(id), 'status', 'subject'))
  if status and status ~= 'pending' and call('EXISTS', subject) == 0 then webhooks.remove(id) end
end

-- Returns the id of one pending webhook of `owner`, or nil.
function webhooks.find_pending(owner)
  local prefix = webhooks.get_origin_key_prefix(owner)
  for _, origin in ipairs(call('ZRANGE', WEBHOOKS, 0, -1)) do
    if origin:sub(1, #prefix) == prefix then
      return call('ZRANGE', call('ZRANGE', origin, 0, 0)[1], 0, 0)[1]
    end
  end
end

-- Renews the leases of args.leased_ids, and leases due webhooks up to args.per_origin and
-- args.per_endpoint. Returns the fields of each Delivery in order. Writes nothing when idle.
function operations.lease_webhooks(args)
  local active_counts, deliveries = {}, {}
  local function renew_lease(id, origin, endpoint)
    active_counts[origin] = (active_counts[origin] or 0) + 1
    active_counts[endpoint] = (active_counts[endpoint] or 0) + 1
    if tonumber(call('ZSCORE', endpoint, id)) < NOW + args.lease_ms * 0.75 then
      webhooks.schedule(id, NOW + args.lease_ms)
    end
  end
  local function list_due(set, limit)
    return call('ZRANGE', set, '-inf', NOW, 'BYSCORE', 'LIMIT', 0, limit)
  end
  for _, id in ipairs(args.leased_ids) do
    local fields = call('HMGET', get_webhook_key(id), 'token', 'origin', 'endpoint')
    if fields[1] == args.token then renew_lease(id, fields[2], fields[3]) end
  end
  for _, origin in ipairs(list_due(WEBHOOKS, -1)) do
    for _, endpoint in ipairs(list_due(origin, args.per_origin)) do
      local free_slots = math.min(args.per_origin - (active_counts[origin] or 0),
        args.per_endpoint - (active_counts[endpoint] or 0))
      for _, id in ipairs(free_slots > 0 and list_due(endpoint, free_slots) or {}) do
        call('HSET', get_webhook_key(id), 'token', args.token)
        renew_lease(id, origin, endpoint)
        local url, event, attempts, owner, uses_owner_secret = unpack(call('HMGET',
          get_webhook_key(id), 'url', 'event', 'attempts', 'owner', 'uses_owner_secret'))
        -- The receiver of a record without uses_owner_secret expects the root secret's signature.
        table.insert(deliveries, {id, url, event, attempts + 1, owner, not uses_owner_secret,
          is_url_disabled(owner, url)})
      end
    end
  end
  return deliveries
end

-- Returns those of args.ids that are leased with args.token.
function operations.filter_leased_webhooks(args)
  local leased_ids = {}
  for _, id in ipairs(args.ids) do
    if call('HGET', get_webhook_key(id), 'token') == args.token then
      table.insert(leased_ids, id)
    end
  end
  return leased_ids
end

-- Records an attempt: a success, or else args.error, with args.retry_ms unless it is the last.
-- args.throttle_ms suspends the endpoint, and args.disables_url disables the URL, for the owner.
-- Returns the new status, or false if the lease has gone to another sender.
function operations.record_webhook_attempt(args)
  local key = get_webhook_key(args.id)
  if call('HGET', key, 'token') ~= args.token then return false end
  local status = args.retry_ms and 'pending' or args.error and 'failed' or 'delivered'
  call('HDEL', key, 'token', 'last_error', 'next_attempt_at')
  call('HSET', key, 'status', status, args.error and 'last_error' or 'delivered_at',
    args.error or NOW)
  call('HINCRBY', key, 'attempts', 1)
  call('HINCRBY', METRICS, 'webhook_attempts:' .. (args.retry_ms and 'retried' or status), 1)
  local owner, url, endpoint = unpack(call('HMGET', key, 'owner', 'url', 'endpoint'))
  if args.disables_url then disable_url(owner, url) end
  if args.throttle_ms then
    call('HSET', THROTTLES, endpoint, apply_throttle(endpoint, NOW + args.throttle_ms))
  end
  if args.retry_ms then
    call('HSET', key, 'next_attempt_at', NOW + args.retry_ms)
    webhooks.schedule(args.id, NOW + args.retry_ms)
  else
    webhooks.dequeue(args.id)
    webhooks.remove_if_finished(args.id)
  end
  -- This sender has a free slot again.
  if call('ZCOUNT', WEBHOOKS, '-inf', NOW) > 0 then webhooks.notify_sender() end
  return status
end
