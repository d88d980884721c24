-- The command with which a coordinator carries out what the stopping policy has decided.
-- `coordinator.history` reads the policy's input.

local Deliveries = require('lib.deliveries')
local History = require('lib.history')
local Jobs = require('lib.jobs')
local Proposals = require('lib.proposals')
local Store = require('lib.store')
local Suspensions = require('lib.suspensions')
local Trials = require('lib.trials')

local call, num, set = Store.call, Store.num, Store.set

local Stopping = {}

-- Whether another decision or a new spec came first, or the ledger no longer has what the policy was shown.
local function is_overtaken(job, args)
  return job.state ~= 'running' or num(job.batches) ~= args.batches or num(job.revision) ~= args.revision
    or num(job.changes) < args.changes or not History.has(job, args.cursor)
end

-- Whether a trial is still as the policy saw it: running or suspended, and in the same attempt.
local function is_as_seen(trial, order)
  if not trial or Trials.has_ended(trial) or trial.halted or num(trial.attempts) ~= order.attempts then return false end
  if order.state == 'suspended' then return trial.suspending ~= nil end
  return order.state == 'running' and trial.state == 'running' and not trial.suspending
end

local function stop(job, trial, reason)
  if Suspensions.is_suspended(trial) then
    Jobs.complete_trial(job, trial, {state = 'stopped', reason = reason}, true)
  else
    set(trial, {halted = reason, suspending = false})
  end
end

-- Return how many more trials may be told to suspend.
local function room_to_suspend(job)
  local room = num(job.most_suspended) - num(job.suspended)
  for _, id in ipairs(Store.members(job.key .. ':in:running')) do
    room = room - call('HEXISTS', job.key .. ':trial:' .. id, 'suspending')
  end
  return room
end

-- A trial that cannot be suspended goes on.
local function suspend_all(job, orders)
  if #orders == 0 or job.begins_again then return end
  local room = room_to_suspend(job)
  for _, order in ipairs(orders) do
    local trial = Store.trial(job, order.trial)
    if room > 0 and trial.has_checkpoint and not trial.suspending then
      set(trial, {suspending = order.suspend})
      room = room - 1
    end
  end
end

-- Carry out a decision, unless it is overtaken. An order for a trial that has moved on is left out.
-- Input: job; cursor, revision, batches and changes, as they were read; orders, see TrialOrder in model/stopping.py;
--        next, each {trial} or {fingerprint, params}; fit; exhausted; error, if the policy has raised that
function Stopping.decide(job, args)
  if is_overtaken(job, args) then return Jobs.settle(job) end
  if args.error then Proposals.note_error(job, args.error) end
  local to_suspend, last_discarded = {}, nil
  for _, order in ipairs(args.orders) do
    local trial = Store.trial(job, order.trial)
    if is_as_seen(trial, order) then
      set(trial, {judged_step = order.judged_step, outlook = order.outlook})
      if order.stop and not trial.baseline then
        stop(job, trial, order.stop)
        if trial.discarded then last_discarded = trial end
      elseif order.suspend and not trial.baseline then
        table.insert(to_suspend, order)
      end
    end
  end
  suspend_all(job, to_suspend)
  set(job, {decided_changes = args.changes, fit = args.fit})
  if args.exhausted and not job.exhausted then Suspensions.note_change(job) end
  Proposals.replace(job, {proposals = args.next, informed = args.cursor.results, exhausted = args.exhausted})
  -- Files are deleted by the slots that end later attempts, and there may be no more of those.
  if last_discarded and Proposals.are_spent(job) then Deliveries.send_stopped(job, last_discarded) end
  Jobs.settle(job)
end

return Stopping
