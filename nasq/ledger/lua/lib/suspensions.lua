-- Suspended trials, in a job that stops trials by a model of their learning curves.
--
-- A running trial is told to suspend by its field `suspending`. When its attempt ends it is queued at the gate
-- `suspended`, where it keeps its files and holds no place in its lane. It keeps that field until it continues, also
-- while it is cancelled, so that it is suspended again when its job is resumed.

local Deliveries = require('lib.deliveries')
local Schema = require('schema')
local Store = require('lib.store')
local Trials = require('lib.trials')
local Versions = require('lib.versions')

local call, num, set = Store.call, Store.num, Store.set

local Suspensions = {}

function Suspensions.is_suspended(trial) return trial.gate == Schema.Gate.SUSPENDED end

-- Note something that the stopping policy must see. It is asked until it has decided on every such change.
function Suspensions.note_change(job)
  if job.most_suspended then Store.add(job, 'changes', 1) end
end

-- Ask for a decision on a running trial that has reached a rung. Its worker repeats this until it has the answer.
-- `trial` may be a `Store.part`.
function Suspensions.note_due(job, trial)
  if not job.most_suspended or job.state ~= 'running' then return end
  local step, noted_step = unpack(call('HMGET', trial.key, 'curve_step', 'due_step'))
  if step and step ~= noted_step then
    set(trial, {due_step = step})
    Suspensions.note_change(job)
  end
  if num(job.changes) > num(job.decided_changes) then Deliveries.ask_coordinator(job) end
end

-- Suspend a trial that has `suspending`, and no attempt.
function Suspensions.suspend(job, trial)
  call('ZREM', job.key .. ':held:' .. trial.lane, trial.id)
  call('SREM', job.key .. ':released:' .. trial.lane, trial.id)
  Trials.move(job, trial, 'queued', {gate = Schema.Gate.SUSPENDED, reason = trial.suspending})
  Store.add(job, 'suspended', 1)
end

-- Let a suspended trial run again, as soon as its lane has room.
function Suspensions.continue(job, trial)
  Store.add(job, 'suspended', -1)
  -- It may have reached another rung while it was stopping, and must not be judged there before it has trained on.
  set(trial, {suspending = false, reason = false, judged_step = trial.curve_step})
  Trials.hold(job, trial)
end

-- Suspend a trial again that was cancelled and has just been queued, unless its curve no longer counts.
function Suspensions.restore(job, trial)
  if not trial.suspending then return end
  if num(job.suspended) < num(job.most_suspended) and Versions.is_current(job, trial) then
    Suspensions.suspend(job, trial)
  else
    set(trial, {suspending = false})
  end
end

return Suspensions
