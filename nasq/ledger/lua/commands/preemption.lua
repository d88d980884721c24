-- The commands with which a coordinator makes room for jobs of a higher priority.
-- scheduling/preemption.py chooses the trials that must stop.

local Fleet = require('lib.fleet')
local Schema = require('schema')
local Stages = require('lib.stages')
local Store = require('lib.store')

local call, num = Store.call, Store.num

local MOST_PENDING = 64

local Preemption = {}

local function is_stopping(trial) return trial.state ~= 'running' or (trial.halted or trial.suspending) ~= nil end

local function highest_pending_priority(fleet)
  local highest = -math.huge
  for _, member in ipairs(call('SMEMBERS', 'nasq:pending')) do
    local own_fleet, priority = unpack(call('HMGET', 'nasq:job:' .. string.match(member, '^(.*):'), 'fleet', 'priority'))
    if own_fleet == fleet then highest = math.max(highest, num(priority)) end
  end
  return highest
end

local function add_running(running, job, is_outranked)
  for _, id in ipairs(Store.members(job.key .. ':leases')) do
    local trial = Store.trial(job, id)
    if trial.attempt_at and not trial.preempted and (is_outranked or is_stopping(trial)) then
      table.insert(running, {
        job = job.id, trial = trial.id, attempt = trial.attempts, job_priority = job.priority,
        is_search = Stages.of(job, trial).source ~= 'promotion', started_at = trial.attempt_at,
        is_stopping = is_stopping(trial), bookings = Fleet.bookings_of(job, trial),
      })
    end
  end
end

-- Read the running trials that a pending trial outranks, and any others that are stopping and so make room anyway.
-- It takes longer with their number.
-- Input: fleet, roster    Output: nothing if there are none; or {running, fleet}, see model/fleet.py
function Preemption.candidates(_, args)
  local highest, jobs, outranked, running = highest_pending_priority(args.fleet), {}, {}, {}
  for _, id in ipairs(highest > -math.huge and call('SMEMBERS', 'nasq:active') or {}) do
    local fleet, priority = unpack(call('HMGET', 'nasq:job:' .. id, 'fleet', 'priority'))
    if fleet == args.fleet then
      table.insert(jobs, id)
      outranked[id] = num(priority) < highest and Store.exists('nasq:job:' .. id .. ':leases') or nil
    end
  end
  for _, id in ipairs(next(outranked) and jobs or {}) do add_running(running, Store.job(id), outranked[id]) end
  return #running > 0 and {running = running, fleet = Fleet.snapshot(args.roster, MOST_PENDING)} or nil
end

-- Tell trials to stop for one that is parked. If any of them has moved on since they were chosen, tell none.
-- Input: job, trial; victims, each {job, trial, attempt}    Output: {stale} if none was told
function Preemption.preempt(job, args)
  if Store.trial(job, args.trial).gate ~= Schema.Gate.PARKED then return {stale = true} end
  local victims = {}
  for _, victim in ipairs(args.victims) do
    local other = Store.job(victim.job)
    local trial = other and Store.trial(other, victim.trial)
    local holds = trial and trial.attempt_at and num(trial.attempts) == victim.attempt and not trial.preempted
    if not holds or not (is_stopping(trial) or num(other.priority) < num(job.priority)) then return {stale = true} end
    victims[other.id .. ':' .. trial.id] = trial
  end
  for name, trial in pairs(victims) do
    Store.set(trial, {preempted = 'preempted for job ' .. job.id .. ', which has priority ' .. num(job.priority)})
    call('SADD', 'nasq:preempted', name)
  end
end

return Preemption
