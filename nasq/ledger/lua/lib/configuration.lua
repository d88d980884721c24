-- A job's spec, the fields that are derived from it, and its code.

local Store = require('lib.store')

local call, set = Store.call, Store.set

local Configuration = {}

local function versions_key(job) return job.key .. ':versions' end

-- Return the code and the spec that a job had when its `updates` was this number.
function Configuration.version(job, updates)
  local fields = {updates, updates .. ':spec', updates .. ':git', 'left_out'}
  local digest, spec, git, left_out = unpack(call('HMGET', versions_key(job), unpack(fields)))
  return {
    digest = digest or job.code, spec = spec or call('GET', job.key .. ':spec'), left_out = left_out or nil,
    git = git or nil, is_wanted_one = digest ~= false or updates == Store.num(job.updates),
  }
end

function Configuration.drop_code(job)
  for updates = 0, job.code and Store.num(job.updates) or -1 do
    local key = 'nasq:code:' .. Configuration.version(job, updates).digest
    call('SREM', key .. ':jobs', job.id)
    if not Store.exists(key .. ':jobs') then call('UNLINK', key) end
  end
  call('UNLINK', versions_key(job))
end

-- Give a job new code, `{digest, left_out, git_commit, git_dirty}`. What it replaces is kept for the trials that ran it.
local function store_code(job, code, bundle)
  if job.code then
    local updates = Store.add(job, 'updates', 1) - 1
    call('HSET', versions_key(job), updates, job.code, updates .. ':spec', call('GET', job.key .. ':spec'))
  end
  local git = cjson.encode({git_commit = code.git_commit, git_dirty = code.git_dirty})
  call('HSET', versions_key(job), 'left_out', code.left_out, Store.num(job.updates) .. ':git', git)
  call('SET', 'nasq:code:' .. code.digest, bundle, 'NX')
  call('SADD', 'nasq:code:' .. code.digest .. ':jobs', job.id)
  set(job, {code = code.digest, git_commit = code.git_commit or false, git_dirty = code.git_dirty and 1})
end

-- Store a job's configuration. With `code`, it comes from the user's own spec, which has notice URLs.
function Configuration.store(job, configuration, code, bundle)
  if code then
    store_code(job, code, bundle)
    call('SET', job.key .. ':notify', configuration.notify)
  end
  call('SET', job.key .. ':spec', configuration.spec)
  if (not job.most_suspended) ~= (not configuration.fields.most_suspended) then -- its batch is of the other kind
    call('DEL', job.key .. ':ready')
    set(job, {exhausted = false, sampler_waits = false})
  end
  set(job, configuration.fields)
  set(job, {search_ends_at = false}) -- its budgets may have changed
  -- A revision is unique, also after Redis comes back from a copy.
  set(job, {revision = math.max(Store.num(job.revision) + 1, Store.now)})
end

-- Return why a job cannot have a new configuration, or nil if it can.
function Configuration.why_not(job, configuration)
  local measuring, limit = Store.num(job.measuring), configuration.fields.max_trial_count
  local taken = Store.num(job.search_trials) + measuring - Store.num(job.retries)
  if limit >= taken then return nil end
  local counted = measuring > 0 and ', counting those that are being measured' or ''
  return string.format('already has %d search trials%s, so max_trial_count cannot be %d', taken, counted, limit)
end

return Configuration
