-- The Celery messages that carry trials to workers. Each is only a hint: a worker must still claim the trial.

local Outbox = require('lib.outbox')
local Pending = require('lib.pending')
local Priorities = require('lib.priorities')
local Schema = require('schema')
local Stages = require('lib.stages')
local Store = require('lib.store')

local Gate, num = Schema.Gate, Store.num

local Deliveries = {}

-- Return the id of the chord that still waits for this trial's header, or nil.
function Deliveries.live_chord(job, trial)
  local round = trial.chord and Store.round(job, trial.round)
  return round and round.state == 'training' and round.chord == trial.chord and trial.chord or nil
end

function Deliveries.due_key(job, stage) return job.key .. ':due:' .. stage end

-- Whether a worker reads the Celery queue that carries trials with these resources.
function Deliveries.reach(worker, resources) return Store.contains(worker.queues, resources.carrier) end

-- Any worker may read a shared queue, so only the scheduler can serve labels, whole machines and jobs' priorities.
local function skips_shared_queue(job, trial)
  return trial.state == 'queued' and (Stages.resources(job, trial).needs_scheduler or Priorities.outranks_another(job))
end

-- Pending trials are sent ahead of the queues, so a trial that should go before them cannot wait for its message
-- to be read. Nor can a gang, or it would lose the slots that come free meanwhile.
local function joins_pending_at_once(job, trial)
  if trial.state ~= 'queued' then return false end
  if Stages.resources(job, trial).replicas > 1 then return true end
  return Stages.priority(job, trial) < Stages.sampled(job).priority and not Pending.is_empty()
end

local function describe(job, trial)
  local message = {job = job.id, trial = trial.id, stage = trial.stage, fleet = job.fleet}
  if Deliveries.live_chord(job, trial) then
    message.header = {round = num(trial.round), chord = trial.chord, index = num(trial.index)}
  end
  return message
end

-- Note that a trial no longer waits for a slot. Unless it `starts`, whatever is booked for it is given back.
function Deliveries.stop_waiting(job, trial, starts)
  Store.call('ZREM', Deliveries.due_key(job, trial.stage), trial.id)
  Pending.leave(job, trial, starts)
end

-- Keep a trial of a paused job from starting.
function Deliveries.hold_for_pause(job, trial)
  Deliveries.stop_waiting(job, trial)
  Store.set(trial, {gate = Gate.PAUSED, sent_to = false, sent_at = false})
end

-- Note that a trial is sent to `queue`, by default its shared one, and return the message for the caller to add.
-- A trial that is parked or paused instead gets a message with no queue.
function Deliveries.prepare(job, trial, queue)
  local message = describe(job, trial)
  message.priority = Stages.priority(job, trial)
  if job.paused and not trial.asker then
    Deliveries.hold_for_pause(job, trial)
    return message
  end
  Pending.unplace(job, trial)
  Store.call('ZADD', Deliveries.due_key(job, trial.stage), message.priority * 1e12 + trial.id, trial.id)
  if skips_shared_queue(job, trial) then
    Pending.park(job, trial)
    return message
  end
  if joins_pending_at_once(job, trial) then Pending.join(job, trial) end
  message.queue = queue or trial.queue
  Store.set(trial, {gate = Gate.SENT, sent_to = message.queue, sent_at = Store.now})
  return message
end

-- Add the message of a trial that has not ended to the outbox, and return it.
function Deliveries.send(job, trial, queue)
  local message = Deliveries.prepare(job, trial, queue)
  if message.queue then table.insert(Outbox.deliveries, message) end
  return message
end

-- Send one rank of a placed trial to the queue of the worker that has its booking.
function Deliveries.send_placed(job, trial, rank, queue)
  local message = describe(job, trial)
  message.queue, message.rank, message.turn = queue, rank, 'now'
  if rank > 0 then message.header = nil end -- rank 0 answers the chord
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
  if trial.sent_to ~= trial.queue then return end
  table.insert(Outbox.withdrawn, {job = job.id, fleet = job.fleet, trial = trial.id, queue = trial.queue})
end

-- Send the message of a trial that has ended to the coordinator, which reports the end to Celery and Flower.
function Deliveries.report_end(job, trial) table.insert(Outbox.deliveries, describe(job, trial)) end

-- Report the end of a trial that ended away from its worker, if a chord waits for it.
function Deliveries.answer_header(job, trial)
  if Deliveries.live_chord(job, trial) then Deliveries.report_end(job, trial) end
end

-- Move the waiting trials of each job that outranks another from the shared queues to the pending queue.
-- Call it when a job has become active, or its priority has changed.
function Deliveries.apply_priorities()
  for _, job in ipairs(Priorities.outranking_jobs()) do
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
  Outbox.place = not Pending.is_empty()
end

return Deliveries
