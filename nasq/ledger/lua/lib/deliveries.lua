-- The Celery messages that carry trials to workers. Each is only a hint: a worker must still claim the trial.

local Outbox = require('lib.outbox')
local Pending = require('lib.pending')
local Schema = require('schema')
local Stages = require('lib.stages')
local Store = require('lib.store')

local Gate, call, num = Schema.Gate, Store.call, Store.num

local ASK_AGAIN_AFTER = 1000

local Deliveries = {}

-- One message serves every change that comes before the coordinator reads it. It is repeated in case it was lost.
function Deliveries.ask_coordinator(job)
  if job.asked_at and math.abs(Store.now - job.asked_at) < ASK_AGAIN_AFTER then return end
  Store.set(job, {asked_at = Store.now})
  Outbox.advance = {job = job.id, fleet = job.fleet}
end

-- Return the id of the chord that still waits for this trial's header, or nil.
function Deliveries.live_chord(job, trial)
  local round = trial.chord and Store.round(job, trial.round)
  return round and round.state == 'training' and round.chord == trial.chord and trial.chord or nil
end

-- Return a trial's place in the chord that waits for it, or nil; see Header in model/outbox.py.
function Deliveries.header(job, trial)
  if not Deliveries.live_chord(job, trial) then return nil end
  return {job = job.id, fleet = job.fleet, round = num(trial.round), chord = trial.chord, index = num(trial.index)}
end

function Deliveries.due_key(job, stage) return job.key .. ':due:' .. stage end

-- Return the ids of the first `most` other jobs that compete with this one for its fleet's slots.
local function competitors(job, most)
  local ids = {}
  for _, id in ipairs(call('SMEMBERS', 'nasq:active')) do
    if id ~= job.id and #ids < most then
      local other = Store.part('nasq:job:' .. id, id, {'fleet', 'paused'})
      local is_idle = other.paused and not Store.exists(other.key .. ':leases')
      if other.fleet == job.fleet and not is_idle then table.insert(ids, id) end
    end
  end
  return ids
end

local alone = {} -- found once a call for each job

-- Whether a trial may go to whichever worker reads its shared queue. That queue is first come, first served, and
-- knows nothing of other jobs, labels, whole machines or gangs.
function Deliveries.suits_shared_queue(job, trial)
  local resources = Stages.resources(job, trial)
  if resources.needs_scheduler or resources.replicas > 1 then return false end
  if alone[job.id] == nil then alone[job.id] = #competitors(job, 1) == 0 end
  return alone[job.id]
end

-- Whether the trial just ahead of this one in its stage still waits in the shared queue.
local function follows_sent_trial(job, trial)
  local due = Deliveries.due_key(job, trial.stage)
  local ahead = call('ZRANK', due, trial.id) - 1
  return ahead >= 0 and Store.trial(job, call('ZRANGE', due, ahead, ahead)[1]).gate == Gate.SENT
end

-- While trials are parked, an urgent one would be passed by them, and one with GPUs would only be parked behind them.
-- Any other is still sent, so that the pending queue can empty and the shared queue is read again.
local function joins_parked_trials(job, trial)
  if Pending.is_empty() then return false end
  if Stages.priority(job, trial) < Stages.sampled(job).priority then return true end
  return Stages.resources(job, trial).gpus > 0 and not follows_sent_trial(job, trial)
end

-- Describe a trial's message. Without a queue it goes to the coordinator, which only reports the trial's state.
local function describe(job, trial, queue, priority)
  return {job = job.id, trial = trial.id, stage = trial.stage, fleet = job.fleet, queue = queue, priority = priority}
end

-- Note that a trial no longer waits for a slot. Unless it `starts`, whatever is booked for it is given back.
function Deliveries.stop_waiting(job, trial, starts)
  call('ZREM', Deliveries.due_key(job, trial.stage), trial.id)
  Pending.leave(job, trial, starts)
end

-- Keep a trial of a paused job from starting.
function Deliveries.hold_for_pause(job, trial)
  Deliveries.stop_waiting(job, trial)
  Store.set(trial, {gate = Gate.PAUSED, sent_at = false})
end

-- Let a trial go on to a worker, through its shared queue or the pending queue, and return its message.
function Deliveries.prepare(job, trial)
  if trial.state ~= 'queued' then return describe(job, trial) end
  if job.paused and not trial.asker then
    Deliveries.hold_for_pause(job, trial)
    return describe(job, trial)
  end
  local priority = Stages.priority(job, trial)
  Pending.unplace(job, trial)
  call('ZADD', Deliveries.due_key(job, trial.stage), priority * 1e12 + trial.id, trial.id)
  if trial.pending or joins_parked_trials(job, trial) or not Deliveries.suits_shared_queue(job, trial) then
    Pending.park(job, trial)
    return describe(job, trial)
  end
  Store.set(trial, {gate = Gate.SENT, sent_at = Store.now})
  return describe(job, trial, Stages.resources(job, trial).carrier, priority)
end

-- The same, for a trial that needs no message unless a worker is to read it.
function Deliveries.send(job, trial)
  local message = Deliveries.prepare(job, trial)
  if message.queue then table.insert(Outbox.deliveries, message) end
end

-- Send one rank of a placed trial to the queue of the worker that has its booking.
function Deliveries.send_placed(job, trial, rank, queue)
  local message = describe(job, trial, queue)
  message.rank = rank
  table.insert(Outbox.deliveries, message)
end

-- Send a trial again if it waits for a worker.
function Deliveries.resend(job, trial)
  if trial.state == 'queued' and (trial.gate == Gate.SENT or trial.gate == Gate.PARKED) then
    Deliveries.send(job, trial)
  end
end

-- Have a trial's message removed from its shared queue, if it waits there, so that no worker needs to read it.
function Deliveries.withdraw(job, trial)
  if trial.gate ~= Gate.SENT then return end
  table.insert(Outbox.withdrawn, describe(job, trial, Stages.resources(job, trial).carrier))
end

-- Send the message of a trial that has ended to the coordinator, which reports the end to Celery and Flower.
function Deliveries.report_end(job, trial) table.insert(Outbox.deliveries, describe(job, trial)) end

-- Send the message of a stopped trial to a worker, which then deletes all the files that have been given up.
function Deliveries.send_stopped(job, trial)
  local priority = Stages.priority(job, trial)
  table.insert(Outbox.deliveries, describe(job, trial, Stages.resources(job, trial).carrier, priority))
end

-- Report the end of a trial that ended away from its worker, if a chord waits for it.
function Deliveries.answer_header(job, trial)
  if Deliveries.live_chord(job, trial) then Deliveries.report_end(job, trial) end
end

local function park_sent_trials(job)
  for _, stage in ipairs(Stages.all(job)) do
    for _, id in ipairs(Store.members(Deliveries.due_key(job, stage.name))) do
      local trial = Store.trial(job, id)
      if trial.gate == Gate.SENT then
        Deliveries.withdraw(job, trial)
        Pending.park(job, trial)
      end
    end
  end
end

-- Note that a job begins to compete for slots. If another had the fleet to itself, its waiting trials are parked.
function Deliveries.enter_fleet(job)
  local others = competitors(job, 2)
  if #others == 1 then park_sent_trials(Store.job(others[1])) end
end

return Deliveries
