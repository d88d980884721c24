-- The commands with which a user changes a running job.

local Configuration = require('lib.configuration')
local Deliveries = require('lib.deliveries')
local Jobs = require('lib.jobs')
local Schema = require('schema')
local Stages = require('lib.stages')
local Store = require('lib.store')
local Suspensions = require('lib.suspensions')
local Trials = require('lib.trials')

local call, num, set = Store.call, Store.num, Store.set

local Control = {}

local function has_ended(job) return {refused = 'has ended as ' .. job.state .. '; `nasq resume` continues it'} end

-- Let a job's running trials finish, and start no others but the measure trials that those wait for.
-- Input: job    Refused: if it has ended
function Control.pause(job)
  if job.state ~= 'running' then return has_ended(job) end
  set(job, {paused = 1, eta = false})
  for _, stage in ipairs(Stages.all(job)) do
    for _, id in ipairs(Store.members(Deliveries.due_key(job, stage.name))) do
      local trial = Store.trial(job, id)
      if not trial.asker then
        Deliveries.withdraw(job, trial)
        Deliveries.hold_for_pause(job, trial)
      end
    end
  end
end

-- Let a paused job go on. Any other is left as it is.
-- Input: job
function Control.unpause(job)
  if not job.paused then return end
  set(job, {paused = false})
  Deliveries.enter_fleet(job)
  for _, id in ipairs(Store.members(job.key .. ':in:queued')) do
    local trial = Store.trial(job, id)
    if trial.gate == Schema.Gate.PAUSED then Deliveries.send(job, trial) end
  end
  Jobs.settle(job)
end

-- Hold back as many of a lane's waiting trials as it has released beyond its parallel limit, the newest first.
local function fit_to_limit(job, stage)
  local waiting = Store.members(job.key .. ':in:queued')
  for i = #waiting, 1, -1 do
    if Trials.room(job, stage.name) >= 0 then return end
    local trial = Store.trial(job, waiting[i])
    if call('SISMEMBER', job.key .. ':released:' .. stage.name, trial.id) == 1 then
      Deliveries.withdraw(job, trial)
      Trials.hold(job, trial)
    end
  end
end

-- Give a running job other limits. No attempt is interrupted.
-- Input:  job, configuration; revision, that of the spec from which it was made; raised_budgets, by name
-- Output: {stale} if the spec has changed meanwhile
-- Refused: if the job has ended, or has more trials than the new count
function Control.update(job, args)
  if job.state ~= 'running' then return has_ended(job) end
  if num(job.revision) ~= args.revision then return {stale = true} end
  local refused = Configuration.why_not(job, args.configuration)
  if refused then return {refused = refused} end
  Configuration.store(job, args.configuration)
  if job.deadline_at then set(job, {deadline = job.deadline_at}) end
  if Store.contains(args.raised_budgets, job.stopped_for) then Jobs.restart_search(job) end
  fit_to_limit(job, Stages.sampled(job))
  Suspensions.note_change(job)
  Jobs.settle(job)
end

-- Cancel one trial for good, and let the job go on.
-- Input: job, trial, reason    Refused: if the trial has ended otherwise
function Control.cancel_trial(job, args)
  local trial = Store.trial(job, args.trial)
  if Trials.has_ended(trial) and trial.state ~= 'cancelled' then
    return {refused = 'cannot cancel trial ' .. trial.id .. ', which has already ended as ' .. trial.state}
  end
  Jobs.abandon_trial(job, trial, args.reason)
  Jobs.settle(job)
end

return Control
