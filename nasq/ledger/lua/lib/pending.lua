-- The pending queue: trials that wait for the scheduler to find them slots and GPUs. A trial stays in it until it
-- starts. Nothing is booked for it; the scheduler works out the reservations each time that it reads the queue.

local Leases = require('lib.leases')
local Outbox = require('lib.outbox')
local Schema = require('schema')
local Stages = require('lib.stages')
local Store = require('lib.store')

local call, set = Store.call, Store.set

local Pending = {}

function Pending.is_empty() return not Store.exists('nasq:pending') end

function Pending.join(job, trial)
  set(trial, {pending = 1})
  call('ZADD', 'nasq:pending', 'NX', Stages.priority(job, trial) * 1e13 + Store.now, job.id .. ':' .. trial.id)
end

-- Put a trial whose message has been read or withdrawn in the queue.
function Pending.park(job, trial)
  set(trial, {gate = Schema.Gate.PARKED, sent_to = false, sent_at = false})
  Pending.join(job, trial)
end

function Pending.leave(job, trial)
  if not trial.pending then return end
  Leases.disband(job, trial)
  call('ZREM', 'nasq:pending', job.id .. ':' .. trial.id)
  set(trial, {pending = false})
  Outbox.place = true -- what was reserved for it may be free for the next
end

-- Return the queue in order, as a list of `{job, trial}`.
function Pending.list()
  local entries = {}
  for i, member in ipairs(Store.members('nasq:pending')) do
    local job_id, trial_id = string.match(member, '^(.*):(%d+)$')
    local job = Store.job(job_id)
    entries[i] = {job = job, trial = Store.trial(job, trial_id)}
  end
  return entries
end

return Pending
