-- The commands of a client: creating, changing and deleting jobs.

local Attempts = require('lib.attempts')
local Configuration = require('lib.configuration')
local Contenders = require('lib.contenders')
local Deliveries = require('lib.deliveries')
local Jobs = require('lib.jobs')
local Leases = require('lib.leases')
local Notices = require('lib.notices')
local Pending = require('lib.pending')
local Proposals = require('lib.proposals')
local Rungs = require('lib.rungs')
local Secrets = require('lib.secrets')
local Stages = require('lib.stages')
local Store = require('lib.store')
local Trainings = require('lib.trainings')
local Trials = require('lib.trials')
local Versions = require('lib.versions')

local add, call, members, num, set = Store.add, Store.call, Store.members, Store.num, Store.set

local Client = {}

local function start(job, fleet, secrets)
  Secrets.store(job, secrets)
  set(job, {
    state = 'running', fleet = fleet, reason = false, ended_at = false, failures = false, spared = false, asked_at = false,
    started_at = Store.now, times_out_at = job.timeout and Store.now + job.timeout * 1000 or false, stopped_for = false,
    completions_at_start = job.completions or false, deferred = false, kept_open = false, restarted = false,
    measurements_at_start = job.measurements or false, measure_failures = false, unsuccessful_trainings = false,
    deadline = job.deadline_in and Store.now + job.deadline_in or job.deadline_at or false, confirming = false,
  })
  if job.deadline or job.max_gpu_hours then set(job, {confirmed = false}) end -- a budget may have cut that short
  call('SADD', 'nasq:active', job.id)
  Deliveries.enter_fleet(job)
end

-- Release the leases of a job whose trials have all ended.
local function release_leases(job)
  for _, id in ipairs(members(job.key .. ':leases')) do Attempts.close_cancelled(job, Store.trial(job, id)) end
end

-- Create a job and ask the coordinator for its proposals. A job that exists is left as it is.
-- Input: job, fleet, configuration, code, first, earlier, secrets; baseline, the fingerprint of one of `first`;
--        bytes: the code bundle
function Client.create(existing, args, bundle)
  if existing then return end
  local job = Store.new('nasq:job:' .. args.job, args.job)
  set(job, {created_at = Store.now, baseline = args.baseline})
  call('ZADD', 'nasq:jobs', Store.now, job.id)
  Configuration.store(job, args.configuration, args.code, bundle)
  start(job, args.fleet, args.secrets)
  for _, first in ipairs(args.first) do Trials.create_first(job, first.fingerprint, first.params, true) end
  if args.earlier then call('SET', job.key .. ':earlier', args.earlier) end
  Jobs.settle(job)
end

-- Add an architecture that goes before the sampler's.
-- Input: job, architecture    Output: {trial}, the existing one for a duplicate
-- Refused: if the budget is spent or the job has ended
function Client.enqueue(job, args)
  local fingerprint, stage = args.architecture.fingerprint, Stages.sampled(job).name
  local known = tonumber(call('HGET', job.key .. ':seen', fingerprint))
  if known then return {trial = known} end
  if job.stopped_for then return {refused = 'has stopped its search for its ' .. job.stopped_for} end
  if Proposals.measure_limit_reached(job) then return {refused = 'has reached its measure.max_trial_count'} end
  if Proposals.remaining(job) <= 0 then
    return {refused = 'has no budget left: all ' .. Proposals.budget(job) .. ' ' .. stage .. ' trials are taken'}
  end
  if job.state ~= 'running' then return {refused = 'has ended; resume it first'} end
  if Proposals.room(job) == 0 then Trials.hold_back_newest(job, Stages.first(job).name) end
  local trial = Trials.create_first(job, fingerprint, args.architecture.params, true)
  Jobs.settle(job)
  return {trial = trial.id}
end

-- Promote a trial outside the rounds. A job that is not active moves to the caller's fleet.
-- Input: job, parent, fleet, secrets    Output: {trial}, its latest training, unless that is outdated or without success
-- Refused: if the job has no stage to promote to, or the parent is not a succeeded trial of the sampled stage
function Client.promote(job, args)
  local parent = Store.trial(job, args.parent)
  if not Stages.promoted(job) then return {refused = 'has no train stage'} end
  if not parent then return {refused = 'has no trial ' .. args.parent} end
  if not Stages.is_sampled(job, parent) or parent.state ~= 'succeeded' then
    local newest = parent.fingerprint and tonumber(call('HGET', job.key .. ':seen', parent.fingerprint)) or parent.id
    return {refused = string.format(
      'can promote only a succeeded %s trial, and trial %d is a %s %s trial%s',
      Stages.sampled(job).name, parent.id, parent.state, parent.stage,
      newest ~= parent.id and '; the newest trial of its architecture is ' .. newest or ''
    )}
  end
  local trial = Trainings.current(job, parent)
  if not trial or (Trials.has_ended(trial) and trial.state ~= 'succeeded') then
    if not Jobs.is_active(job) then set(job, {fleet = args.fleet}) end
    Secrets.store(job, args.secrets)
    trial = Trainings.create(job, parent)
    Deliveries.enter_fleet(job)
    Jobs.settle(job)
  end
  set(trial, {by_hand = 1})
  return {trial = trial.id}
end

-- Cancel a job and its trials.
-- Input: job, reason; workers_gone, if no worker is left to release the leases
function Client.cancel(job, args)
  if job.state == 'running' then Jobs.finish(job, 'cancelled', args.reason) end
  set(job, {confirming = false})
  Jobs.cancel_trials(job, 'the job was cancelled')
  if args.workers_gone then release_leases(job) end
  Jobs.settle(job)
end

-- A retried architecture is measured again, since its measurement may be what was wrong.
local function retry_failed(job)
  for _, id in ipairs(members(job.key .. ':retryable')) do
    local failed = Store.trial(job, id)
    if failed.parent then
      Trainings.create(job, Store.trial(job, failed.parent))
    else
      local on_top = Stages.is_sampled(job, failed) or Proposals.unspent(job) <= 0
      if on_top then add(job, 'retries', 1) end
      local trial = Trials.create_first(job, failed.fingerprint, failed.params, true)
      if Stages.measuring(job) then
        add(job, 'measure_trials', -1)
        set(trial, {on_top = on_top and 1})
      end
    end
  end
  call('DEL', job.key .. ':retryable')
end

-- Make the trials that wait follow a new configuration.
local function reconfigure_queued(job)
  for _, id in ipairs(members(job.key .. ':in:queued')) do
    local trial = Store.trial(job, id)
    Pending.leave(job, trial)
    set(trial, {resources = false, needs_largest_gpu = false, queue = Stages.of(job, trial).resources.queue})
    set(trial, {times_alone = false})
    Deliveries.resend(job, trial)
  end
  set(job, {reviewed = false, measure_resources = false})
end

local function why_not_resume(job, args)
  if not job.code then return 'was imported from Optuna, and cannot be resumed; name it in the warm_start of a new job' end
  if job.fleet ~= args.fleet and Jobs.is_active(job) then
    return 'is at work in another embedded fleet; wait for it to end, or cancel it'
  end
  if job.state == 'running' and (args.configuration or args.retry_failed) then
    return 'is still running; cancel it first, or let it end. `nasq update` changes the limits of a running job'
  end
  return args.configuration and Configuration.why_not(job, args.configuration)
end

-- Run a job that has ended again. A running one is left as it is.
-- Input: job, fleet, retry_failed, secrets; optionally a new configuration, and code with its bundle as bytes;
--        changed_stages, which get a new version; keep_checkpoints
-- Refused: if another fleet runs it, if it runs and would change, or if it has more trials than the new budget
function Client.resume(job, args, bundle)
  local refused = why_not_resume(job, args)
  if refused or job.state == 'running' then return {refused = refused} end
  local kept = num(job.keep)
  if args.configuration then Configuration.store(job, args.configuration, args.code, bundle) end
  if num(job.keep) ~= kept then Contenders.reset(job) end
  for _, name in ipairs(args.changed_stages) do Versions.advance(job, Stages.named(job, name), args.keep_checkpoints) end
  Jobs.cancel_trials(job, 'its stage has a new version', function(trial) -- trainings can outlast their job
    return (trial.state == 'running' or trial.replicate) and not Versions.is_current(job, trial)
  end)
  call('UNLINK', job.key .. ':histories') -- the workers may have been mended
  set(job, {has_excused = false})
  start(job, args.fleet, args.secrets)
  Jobs.requeue_cancelled(job)
  if args.configuration then reconfigure_queued(job) end
  if args.retry_failed then retry_failed(job) end
  Trainings.train_baseline(job)
  Trainings.train_winner(job)
  Jobs.settle(job)
end

-- Delete a job's trials, and have workers delete its files from each store but `emptied`. Returns such workers' names.
local function delete_trials(job, emptied)
  local stores, workers = {}, {}
  for id = 1, num(job.trials) do
    local key = job.key .. ':trial:' .. id
    local known, worker = unpack(call('HMGET', key, 'stores', 'worker'))
    local used = Store.words(known)
    for i, store in ipairs(used) do
      call('ZREM', 'nasq:discards:' .. store, job.id .. ':' .. id)
      if store ~= emptied then stores[store] = i == #used and worker or stores[store] or 'unknown' end
    end
    call('UNLINK', key, key .. ':attempts', key .. ':steps', key .. ':curves', key .. ':logs')
  end
  for store, worker in pairs(stores) do
    call('ZADD', 'nasq:discards:' .. store, Store.now, job.id .. ':0')
    table.insert(workers, worker)
  end
  return workers
end

-- Delete every key of a job that has ended.
-- Input:  job; dry, to only ask whether it could be deleted; store, the one from which the caller has deleted its files
-- Output: {stopping} while leases of it have not expired; or {workers}, one for each other store that has its files
-- Refused: if it is still running
function Client.delete(job, args)
  local is_at_work = job.state == 'running' or job.confirming or not Jobs.is_idle(job)
  if is_at_work then return {refused = 'is still running; cancel it first'} end
  local leases = job.key .. ':leases'
  if call('ZCARD', leases) > #Leases.expired(job, leases) then return {stopping = true} end
  if args.dry then return end
  release_leases(job)
  local workers = delete_trials(job, args.store)
  Notices.delete_all(job)
  for number = 1, num(job.rounds) do call('UNLINK', job.key .. ':round:' .. number) end
  for _, stage in ipairs(Stages.all(job)) do call('UNLINK', job.key .. ':ranking:' .. stage.name) end
  Rungs.clear(job)
  local parts = 'spec resumable retryable ready seen completed results contenders earlier undecided histories ruled_out '
    .. 'in:succeeded in:stopped in:infeasible in:failed in:cancelled'
  for _, part in ipairs(Store.words(parts)) do call('UNLINK', job.key .. ':' .. part) end
  call('UNLINK', job.key, job.key .. ':packages')
  Configuration.drop_code(job)
  Secrets.delete(job)
  call('ZREM', 'nasq:jobs', job.id)
  call('SREM', 'nasq:active', job.id)
  return {workers = workers}
end

return Client
