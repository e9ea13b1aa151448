-- Payloads: the inputs, datasets, results and models that records reference.
--
-- A record references a payload by its handle: the inline bytes, or '@' and a blob id. A blob's
-- hash has its length, checksum and reference count (`holders`). Its chunks are Redis keys, or are
-- in the storage at its `url`. While it is being written, its only reference is an entry in STAGED,
-- which expires if the writer dies.

local PREFIX = 'exemplar:'
local STATE = PREFIX .. 'state'
local STAGED = PREFIX .. 'staged'
-- Unreferenced blobs pending deletion from a storage, each as 'ID URL'.
local FREED = PREFIX .. 'freed'
-- Blobs written without the storage lease: 'ID URL' to the `run_id` of the writing Redis process.
local GUEST_BLOBS = PREFIX .. 'guest_blobs'
local STAGING_MS = 120000

local clock = call('TIME')
local NOW_MICROS = clock[1] * 1000000 + clock[2]
local NOW = math.floor(NOW_MICROS / 1000)

-- The operations that Python can call, by name.
local operations = {}

local function get_stored_bytes()
  return tonumber(call('HGET', STATE, 'stored_bytes') or 0)
end

local function get_redis_bytes()
  return get_stored_bytes() - (call('HGET', STATE, 'storage_bytes') or 0)
end

-- Charges `size` bytes to the record or blob at `key`. `delete_and_refund` reverses it.
local function charge_bytes(key, size)
  call('HINCRBY', key, 'bytes', size)
  call('HINCRBY', STATE, 'stored_bytes', size)
end

local function delete_and_refund(key)
  local size = tonumber(call('HGET', key, 'bytes') or 0)
  if size > 0 then call('HINCRBY', STATE, 'stored_bytes', -size) end
  call('UNLINK', key)
  call('HINCRBY', STATE, 'drops', 1)
  call('HSETNX', STATE, 'log_dirty_since', NOW)
end

local function get_blob_key(handle)
  return handle:sub(1, 1) == '@' and PREFIX .. 'blob:' .. handle:sub(2)
end

local function payload_exists(handle)
  local blob = get_blob_key(handle)
  return not blob or (call('EXISTS', blob) == 1 and call('HEXISTS', blob, 'is_open') == 0)
end

local function retain_blob(handle)
  local blob = get_blob_key(handle)
  if blob then call('HINCRBY', blob, 'holders', 1) end
end

-- Returns the STATE field that counts the sealed blobs for the scheme of `url`.
local function get_sealed_count_field(url) return 'blobs_in_' .. url:match('^%w+') end

local function release_blob(handle)
  local blob = get_blob_key(handle)
  if not blob or call('HINCRBY', blob, 'holders', -1) > 0 then return end
  local url, chunks, size, is_open =
    unpack(call('HMGET', blob, 'url', 'chunks', 'bytes', 'is_open'))
  if url then
    call('ZADD', FREED, NOW, handle:sub(2) .. ' ' .. url)
    call('HINCRBY', STATE, 'storage_bytes', -size)
    if not is_open then call('HINCRBY', STATE, get_sealed_count_field(url), -1) end
  else
    for index = 0, (chunks or 0) - 1 do call('UNLINK', blob .. ':' .. index) end
  end
  delete_and_refund(blob)
end

local function unstage_blob(handle)
  if get_blob_key(handle) and call('ZREM', STAGED, handle) == 1 then release_blob(handle) end
end

-- A Redis chunk is created empty. The writer fills it with SET XX, which saves two copies and
-- cannot recreate a released chunk.
local function allocate_chunks(args)
  local handle = ARGV[args.handle]
  local blob = get_blob_key(handle)
  local allocated = call('HMGET', blob, 'chunks', 'bytes')
  local chunks, growth = tonumber(allocated[1] or 0), args.size - (allocated[2] or 0)
  if args.n_chunks > chunks + 1 or (chunks == 0 and not args.is_new) then return 'gone' end
  if args.url and call('ZSCORE', FREED, handle:sub(2) .. ' ' .. args.url) then return 'gone' end
  if args.n_chunks > chunks then
    if get_stored_bytes() + growth > (args.max_stored_bytes or math.huge) then
      return 'store_full'
    end
    call('HSET', blob, 'chunks', args.n_chunks, 'holders', 1, 'is_open', 1)
    charge_bytes(blob, growth)
    if args.url then
      call('HSET', blob, 'url', args.url)
      call('HINCRBY', STATE, 'storage_bytes', growth)
      call('HSETNX', STATE, 'store_id', args.new_store_id)
      local guest_run_id = call('HGET', STATE, 'guest_run_id')
      if guest_run_id then
        call('HSET', GUEST_BLOBS, handle:sub(2) .. ' ' .. args.url, guest_run_id)
      end
    else
      call('SET', blob .. ':' .. chunks, '')
    end
  end
  call('ZADD', STAGED, NOW + STAGING_MS, handle)
  return 'ok'
end

-- Grows a blob to args.n_chunks and args.size. Returns {outcome, store id, whether the storage has
-- no sealed blob}.
function operations.allocate_chunks(args)
  local outcome = allocate_chunks(args)
  local sealed_count = args.url and call('HGET', STATE, get_sealed_count_field(args.url))
  return {outcome, call('HGET', STATE, 'store_id'), tonumber(sealed_count or 0) == 0}
end

-- Checks args.size, because a replica promoted during the write may lack chunks.
function operations.seal_blob(args)
  local handle = ARGV[args.handle]
  local blob = get_blob_key(handle)
  local url, chunks, size = unpack(call('HMGET', blob, 'url', 'chunks', 'bytes'))
  if not url then
    size = 0
    for index = 0, (chunks or 0) - 1 do size = size + call('STRLEN', blob .. ':' .. index) end
  end
  if tonumber(size) ~= args.size then return 'gone' end
  call('HSET', blob, 'checksum', args.checksum)
  if call('HDEL', blob, 'is_open') == 1 and url then
    call('HINCRBY', STATE, get_sealed_count_field(url), 1)
  end
  call('ZADD', STAGED, 'XX', NOW + STAGING_MS, handle)
  return 'ok'
end

-- Returns {store id, whether the storage at args.url has sealed blobs}.
function operations.read_storage_state(args)
  local fields = call('HMGET', STATE, 'store_id', get_sealed_count_field(args.url))
  return {fields[1], tonumber(fields[2] or 0) > 0}
end

function operations.find_blob(args)
  local blob = call('HMGET', get_blob_key(ARGV[args.handle]), 'bytes', 'chunks', 'checksum', 'url')
  table.insert(blob, call('HGET', STATE, 'store_id'))
  return blob[1] and blob
end

function operations.unstage(args)
  for _, attachment in ipairs(args.handles) do unstage_blob(ARGV[attachment]) end
end
