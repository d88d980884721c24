-- The pending queue: trials that wait for the scheduler to find them slots and GPUs. Nothing is booked for them; the
-- scheduler works out the reservations each time that it reads the queue.
--
-- Each stage of a job has one sorted set for each kind of trial. Trials of one kind fit in the same places, so the
-- scheduler reads only the first few of each. A trial that it places is taken out, and is put back in its old
-- position if its workers do not claim it.

local Leases = require('lib.leases')
local Outbox = require('lib.outbox')
local Schema = require('schema')
local Stages = require('lib.stages')
local Store = require('lib.store')

local Gate, call, set = Schema.Gate, Store.call, Store.set

local Pending = {}

Pending.HEAD = 8

local function kind_of(trial)
  if not (trial.resources or trial.failed_on) then return trial.stage end
  local differences = (trial.resources or '') .. (trial.failed_on or '') .. (trial.needs_largest_gpu or '')
  return trial.stage .. '-' .. string.sub(redis.sha1hex(differences), 1, 12)
end

local function key_of(job, kind) return job.key .. ':pending:' .. kind end

local joined = 0 -- in this call, so that its trials keep their order

-- Trials are ordered by priority, and then by when they joined, in hundredths of a millisecond.
local function next_position(job, trial)
  joined = joined + 1
  return Stages.priority(job, trial) * 1e15 + Store.now * 100 + joined
end

local function insert(job, trial)
  call('ZADD', key_of(job, trial.pending), trial.pending_at, trial.id)
  call('SADD', 'nasq:pending', job.id .. ':' .. trial.pending)
end

local function remove(job, trial)
  local key = key_of(job, trial.pending)
  call('ZREM', key, trial.id)
  if not Store.exists(key) then call('SREM', 'nasq:pending', job.id .. ':' .. trial.pending) end
end

function Pending.is_empty() return not Store.exists('nasq:pending') end

-- Put a trial that has no message under way in the queue, unless it is there already.
function Pending.park(job, trial)
  if not trial.pending then
    set(trial, {pending = kind_of(trial), pending_at = next_position(job, trial)})
    insert(job, trial)
  end
  set(trial, {gate = Gate.PARKED, sent_at = false})
  -- The scheduler would not look at one that is further behind.
  if call('ZRANK', key_of(job, trial.pending), trial.id) <= Pending.HEAD then Outbox.place = true end
end

-- Note that a trial's slots and GPUs are booked, and that it waits for its workers to claim them.
function Pending.placed(job, trial)
  remove(job, trial)
  call('SADD', 'nasq:placed', job.id .. ':' .. trial.id)
  set(trial, {gate = Gate.GATHERING})
end

-- Take back the bookings of a trial that is placed, and park it. None of its processes runs yet.
function Pending.unplace(job, trial)
  if trial.gate ~= Gate.GATHERING then return end
  Leases.release(job, trial)
  call('SREM', 'nasq:placed', job.id .. ':' .. trial.id)
  set(trial, {gate = Gate.PARKED})
  insert(job, trial)
  Outbox.place = true
end

-- Take a trial out of the queue. If it is placed, it keeps its bookings only if it `starts`.
function Pending.leave(job, trial, starts)
  if not trial.pending then return end
  if not starts then Pending.unplace(job, trial) end
  if trial.gate == Gate.GATHERING then
    call('SREM', 'nasq:placed', job.id .. ':' .. trial.id)
  else
    remove(job, trial)
    Outbox.place = not Pending.is_empty() -- what was reserved for it may be free for the next
  end
  set(trial, {pending = false, pending_at = false})
end

-- Return the first `most` trials of each kind, as a list of `{job, trial, has_more_behind}` in order, and how many
-- trials are in the queue for each "JOB STAGE".
function Pending.heads(most)
  local entries, counts = {}, {}
  for _, member in ipairs(call('SMEMBERS', 'nasq:pending')) do
    local job_id, kind = string.match(member, '^(.*):(.*)$')
    local job = Store.job(job_id)
    local count = call('ZCARD', key_of(job, kind))
    for i, id in ipairs(call('ZRANGE', key_of(job, kind), 0, most - 1)) do
      table.insert(entries, {job = job, trial = Store.trial(job, id), has_more_behind = i == most and count > most})
    end
    local stage = job_id .. ' ' .. entries[#entries].trial.stage
    counts[stage] = (counts[stage] or 0) + count
  end
  table.sort(entries, function(one, other)
    local first, second = tonumber(one.trial.pending_at), tonumber(other.trial.pending_at)
    if first ~= second then return first < second end
    return one.trial.key < other.trial.key
  end)
  return entries, counts
end

return Pending
