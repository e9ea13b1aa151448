-- Operator operations on owners.

-- Limits one purge call to a few milliseconds of server time.
local PURGE_LIMIT = 200

-- Returns one list per owner, with the fields of OwnerUsage in order.
function operations.list_owners()
  local owners = {}
  for _, owner in ipairs(call('HKEYS', OWNER_BYTES)) do
    table.insert(owners, {owner, call('ZCARD', get_listing_key(owner)),
      call('ZCARD', get_datasets_key(owner)), get_owner_bytes(owner)})
  end
  return owners
end

-- Removes some of an owner's webhooks, jobs and datasets, and its disabled URLs. Returns whether
-- anything was removed.
function operations.purge_owner(args)
  local function list_newest_ids(listing) return list_newest(listing, nil, PURGE_LIMIT) end
  local removed_count = webhooks.clear_disabled_urls(args.owner)
  for _ = 1, PURGE_LIMIT do
    local id = webhooks.find_pending(args.owner)
    if not id then break end
    webhooks.remove(id)
    removed_count = removed_count + 1
  end
  for _, listing in ipairs({get_listing_key(args.owner), get_internal_jobs_key(args.owner)}) do
    for _, id in ipairs(list_newest_ids(listing)) do
      local job = load_job(id)
      -- Removed before the job, so that its cancellation sends no webhook.
      webhooks.remove(id)
      if job.batch then webhooks.remove(job.batch) end
      remove_job(job)
      removed_count = removed_count + 1
    end
  end
  for _, id in ipairs(list_newest_ids(get_datasets_key(args.owner))) do
    remove_dataset(id)
    removed_count = removed_count + 1
  end
  return removed_count > 0
end
