-- The values of a job's secrets. They are kept only while the job is active, and backups leave them out.

local Store = require('lib.store')

local Secrets = {}

local function key_of(job) return job.key .. ':secrets' end

-- Store `values`, which are JSON, if there are any. The caller makes the job active, and then settles it.
function Secrets.store(job, values)
  if values then Store.call('SET', key_of(job), values) end
end

function Secrets.read(job) return Store.call('GET', key_of(job)) or '{}' end

function Secrets.delete(job) Store.call('UNLINK', key_of(job)) end

return Secrets
