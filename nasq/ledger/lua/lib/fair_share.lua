-- What the scheduler needs to share slots between jobs. scheduling/fair_share.py decides who goes first.

local Deliveries = require('lib.deliveries')
local Histories = require('lib.histories')
local Stages = require('lib.stages')
local Store = require('lib.store')
local Trials = require('lib.trials')

local call = Store.call

local LOOK_AHEAD = 64

local FairShare = {}

-- Describe a waiting trial's claim on a slot. `ahead` of its job's trials are about to get slots.
function FairShare.turn(job, trial, ahead)
  local stage = Stages.of(job, trial)
  return {
    job = job.id, fleet = job.fleet, trial = trial.id, priority = Stages.priority(job, trial),
    job_priority = job.priority, needs_largest_gpu = trial.needs_largest_gpu,
    has_run = trial.attempts ~= nil, last_start = job[stage.name .. '_last_start'],
    failed_on = trial.failed_on, failed_ago = trial.failed_on and (Store.now - trial.failed_at) / 1000,
    histories = trial.failed_on and Histories.of_stage(job, stage.name) or Histories.blamed(job, stage.name),
    slots_held = Trials.count(job, stage, 'running') * stage.resources.replicas + ahead,
  }
end

function FairShare.waits_in_shared_queue(trial)
  return trial.state == 'queued' and trial.sent_to == trial.queue and not trial.pending
end

-- Return a job's first trial whose message waits in a shared queue, and how many of its trials are ahead of that.
local function first_in_shared_queue(job, stage)
  for i, id in ipairs(call('ZRANGE', Deliveries.due_key(job, stage), 0, LOOK_AHEAD - 1)) do
    local trial = Store.part(job.key .. ':trial:' .. id, id, {'state', 'sent_to', 'queue', 'pending'})
    if FairShare.waits_in_shared_queue(trial) then return Store.trial(job, id), i - 1 end
  end
end

-- Return the turn of the trial that a worker has read.
function FairShare.own_turn(job, trial)
  local _, ahead = first_in_shared_queue(job, trial.stage)
  return FairShare.turn(job, trial, not trial.pending and ahead or 0)
end

-- Return the turns of the other jobs' next trials of this stage that the worker could read instead.
-- A trial that has already been given this worker's slot has no rivals.
function FairShare.rivals(job, trial, worker)
  local rivals = {}
  if trial.sent_to ~= trial.queue and not trial.pending then return rivals end
  for _, id in ipairs(call('SMEMBERS', 'nasq:active')) do
    local other = id ~= job.id and Store.exists('nasq:job:' .. id .. ':due:' .. trial.stage) and Store.job(id)
    if other and other.fleet == job.fleet then
      local rival, ahead = first_in_shared_queue(other, trial.stage)
      if rival and Deliveries.reach(worker, Stages.resources(other, rival)) then
        table.insert(rivals, FairShare.turn(other, rival, ahead))
      end
    end
  end
  return rivals
end

return FairShare
