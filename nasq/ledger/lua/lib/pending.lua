-- The pending queue: trials that wait for the scheduler to find them slots and GPUs. A trial stays in it until it
-- starts. Nothing is booked for it; the scheduler works out the reservations each time that it reads the queue.

local Leases = require('lib.leases')
local Outbox = require('lib.outbox')
local Schema = require('schema')
local Stages = require('lib.stages')
local Store = require('lib.store')

local call, set = Store.call, Store.set

local Pending = {}

local function key_of(job, stage) return job.key .. ':pending:' .. stage end

function Pending.is_empty() return not Store.exists('nasq:pending') end

function Pending.join(job, trial)
  set(trial, {pending = 1})
  call('ZADD', key_of(job, trial.stage), 'NX', Stages.priority(job, trial) * 1e13 + Store.now, trial.id)
  call('SADD', 'nasq:pending', job.id .. ':' .. trial.stage)
end

-- Put a trial whose message has been read or withdrawn in the queue.
function Pending.park(job, trial)
  set(trial, {gate = Schema.Gate.PARKED, sent_to = false, sent_at = false})
  Pending.join(job, trial)
end

function Pending.leave(job, trial)
  if not trial.pending then return end
  Leases.disband(job, trial)
  local key = key_of(job, trial.stage)
  call('ZREM', key, trial.id)
  if not Store.exists(key) then call('SREM', 'nasq:pending', job.id .. ':' .. trial.stage) end
  set(trial, {pending = false})
  Outbox.place = true -- what was reserved for it may be free for the next
end

-- Return the first `most` trials of each job's stages, or with 0 all, as a list of `{job, trial}` in order.
function Pending.list(most)
  local entries = {}
  for _, member in ipairs(call('SMEMBERS', 'nasq:pending')) do
    local job_id, stage = string.match(member, '^(.*):(.*)$')
    local job = Store.job(job_id)
    local flat = call('ZRANGE', key_of(job, stage), 0, most - 1, 'WITHSCORES')
    for i = 1, #flat, 2 do
      table.insert(entries, {job = job, trial = Store.trial(job, flat[i]), score = tonumber(flat[i + 1])})
    end
  end
  table.sort(entries, function(one, other)
    if one.score ~= other.score then return one.score < other.score end
    return one.trial.key < other.trial.key
  end)
  return entries
end

return Pending
