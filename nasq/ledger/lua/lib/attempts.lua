-- An attempt: one run of a trial, from the start of its lease to the release.
--
-- A `result` is what policies/retry.py made of how the attempt ended: {cause, state, reason, charged, score,
-- resources, blame}. The state "queued" runs the trial again, and `charged` counts the attempt against max_attempts.

local Artifacts = require('lib.artifacts')
local Deliveries = require('lib.deliveries')
local Histories = require('lib.histories')
local Jobs = require('lib.jobs')
local Leases = require('lib.leases')
local Notices = require('lib.notices')
local Rungs = require('lib.rungs')
local Schema = require('schema')
local Stages = require('lib.stages')
local Store = require('lib.store')
local Trials = require('lib.trials')
local Usage = require('lib.usage')

local call, set = Store.call, Store.set

local STALL_NOTICE_PAUSE = 600000

local Attempts = {}

function Attempts.start(job, trial, worker_name, accelerator)
  set(trial, {gate = false, sent_to = false, sent_at = false})
  Deliveries.stop_waiting(job, trial)
  Store.add(trial, 'attempts', 1)
  set(job, {[trial.stage .. '_last_start'] = Store.now})
  if Store.num(trial.updates) ~= Store.num(job.updates) then -- new code must not succeed with the old code's score
    set(trial, {updates = job.updates, metrics = false, value = false})
  end
  Trials.move(job, trial, 'running', {
    worker = worker_name, workers = trial.gang or false, accelerator = accelerator or false,
    attempt_at = Store.now, started_at = trial.started_at or Store.now,
    running_with = Stages.resources(job, trial).request,
  })
end

-- Return what a worker needs to run the attempt; see Lease in messages.py. `booking` is the trial or an allocation.
function Attempts.lease(job, trial, booking)
  local stage = Stages.of(job, trial)
  return {
    job = job.id, trial = trial.id, token = booking.token, gpus = booking.gpus, attempt = trial.attempts,
    stage = stage.name, params = trial.params, metrics = trial.metrics or '{}', resources = trial.running_with,
    charged = trial.charged, max_attempts = stage.max_attempts, revision = job.revision, code = job.code,
    started_at = trial.attempt_at, trial_age_ms = Store.now - trial.started_at, files = Artifacts.for_attempt(job, trial),
    retention = stage.source == 'sampler' and Artifacts.retention_for_lease(job) or nil,
  }
end

-- Describe a trial to a message that does not hold its lease. `chord` is the one that the message belongs to.
function Attempts.trial_status(job, trial, chord)
  return {
    state = trial.state, header = chord ~= nil and chord == Deliveries.live_chord(job, trial),
    name = job.name, round = trial.round, metric = job.metric, value = trial.value, reason = trial.reason,
  }
end

function Attempts.log_field(attempt, rank) return rank > 0 and attempt .. '/' .. rank or attempt end

-- Store what a rank has reported since its last call. Only rank 0's metrics count.
function Attempts.note_progress(job, trial, args, log_tail)
  local progress = args.progress
  if progress.trouble and trial.state == 'running' then
    set(trial, {reason = progress.trouble ~= '' and progress.trouble})
    if trial.reason then set(job, {troubled = 1}) end
    if progress.stalled and math.abs(Store.now - Store.num(job.stall_noticed_at)) > STALL_NOTICE_PAUSE then
      set(job, {stall_noticed_at = Store.now})
      Notices.add(job, 'stalled', trial.id, {trial = trial.id, reason = trial.reason})
    end
  end
  local changes = {}
  if progress.wrote_ago_ms then
    local by_other_ranks = trial.gang and math.min(Store.num(trial.last_output_at), Store.now) or 0
    changes.last_output_at = math.max(Store.now - progress.wrote_ago_ms, by_other_ranks)
  end
  if args.rank == 0 and progress.metrics then changes.metrics, changes.value = progress.metrics, progress.value or false end
  set(trial, changes)
  if args.rank == 0 and Store.num(trial.packed) ~= Store.num(trial.attempts) then
    for field, value in pairs(progress.steps) do call('HSET', trial.key .. ':steps', field, value) end
  end
  if progress.log_end then
    local field = Attempts.log_field(trial.attempts, args.rank)
    call('HSET', trial.key .. ':logs', field, log_tail, field .. ':end', progress.log_end)
  end
  if progress.rungs then Rungs.record(job, trial, progress.rungs) end
  if progress.prune and trial.state == 'running' and not trial.halted then set(trial, {halted = progress.prune}) end
end

local function workers_of(trial) return trial.workers and cjson.decode(trial.workers) or {trial.worker} end

-- Record the attempt, if one has started, and release its lease.
local function close(job, trial, result)
  if trial.attempt_at then
    call('RPUSH', trial.key .. ':attempts', cjson.encode({
      number = Store.num(trial.attempts), workers = workers_of(trial),
      resources = cjson.decode(trial.running_with), started_at = Store.num(trial.attempt_at), ended_at = Store.now,
      cause = result.cause, state = result.state, reason = result.reason,
    }))
    Usage.add_attempt(job, trial)
    set(trial, {attempt_at = false, running_with = false, cancelled_for = false})
  end
  Leases.release(job, trial)
end

-- Release the lease of a trial that was cancelled, whatever its attempt came to.
function Attempts.close_cancelled(job, trial)
  close(job, trial, {cause = 'cancelled', state = 'queued', reason = trial.cancelled_for})
end

local function run_again(job, trial, result)
  if result.resources then set(trial, {resources = cjson.encode(result.resources)}) end
  Trials.move(job, trial, 'queued', {queue = Stages.resources(job, trial).queue, reason = false})
  if result.blame and result.blame.defer and Stages.is_sampled(job, trial) then
    Trials.defer(job, trial)
  elseif trial.lane or Deliveries.live_chord(job, trial) then
    Deliveries.send(job, trial)
  else
    set(trial, {gate = Schema.Gate.ROUND})
  end
end

-- End an attempt whose last process is gone. `caller` is {chord, is_outranked}: the chord whose header the caller
-- will answer itself, and whether it has seen that the trial's files will not be kept.
function Attempts.finish(job, trial, result, caller)
  if trial.state ~= 'running' then
    Attempts.close_cancelled(job, trial)
    Deliveries.resend(job, trial) -- if it has been resumed, it could not start while this lease stood
    return Jobs.settle(job)
  end
  if trial.halted and result.state ~= 'succeeded' and result.state ~= 'infeasible' then
    result = {cause = 'pruned', state = 'stopped', reason = trial.halted}
  end
  close(job, trial, result)
  if result.charged then Store.add(trial, 'charged', 1) end
  if result.blame then
    Histories.note_failure(job, trial, result.blame, result.reason)
  elseif result.state == 'succeeded' or result.cause == 'pruned' then
    Histories.note_success(job, trial, workers_of(trial))
  end
  if result.state == 'queued' then
    run_again(job, trial, result)
  else
    Jobs.complete_trial(job, trial, result, caller.is_outranked)
    if caller.chord ~= trial.chord then Deliveries.answer_header(job, trial) end
  end
  Jobs.settle(job)
end

return Attempts
