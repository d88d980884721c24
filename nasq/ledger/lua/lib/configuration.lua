-- A job's spec, the fields that are derived from it, and its code.

local Store = require('lib.store')

local call, set = Store.call, Store.set

local Configuration = {}

function Configuration.drop_code(job)
  local key = 'nasq:code:' .. job.code
  call('SREM', key .. ':jobs', job.id)
  if not Store.exists(key .. ':jobs') then call('UNLINK', key) end
end

-- Store a job's configuration. With a `digest`, it comes from the user's own spec, with code and notice URLs.
function Configuration.store(job, configuration, digest, bundle)
  call('SET', job.key .. ':spec', configuration.spec)
  set(job, configuration.fields)
  -- A revision is unique, also after Redis comes back from a copy.
  set(job, {revision = math.max(Store.num(job.revision) + 1, Store.now)})
  if digest then call('SET', job.key .. ':notify', configuration.notify) end
  if digest and digest ~= job.code then
    if job.code then Configuration.drop_code(job) end
    call('SET', 'nasq:code:' .. digest, bundle, 'NX')
    call('SADD', 'nasq:code:' .. digest .. ':jobs', job.id)
    set(job, {code = digest})
  end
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
