-- An attempt: one run of a trial, from the start of its lease to the release.
--
-- A `result` is what policies/retry.py made of how the attempt ended: {cause, state, reason, charged, score,
-- other_scores, resources, needs_largest_gpu, blame}. The state "queued" runs the trial again, and `charged` counts the
-- attempt against max_attempts.

local Artifacts = require('lib.artifacts')
local Bookings = require('lib.bookings')
local Contenders = require('lib.contenders')
local Deliveries = require('lib.deliveries')
local Tallies = require('lib.tallies')
local Jobs = require('lib.jobs')
local Leases = require('lib.leases')
local Schema = require('schema')
local Stages = require('lib.stages')
local Store = require('lib.store')
local Suspensions = require('lib.suspensions')
local Trainings = require('lib.trainings')
local Trials = require('lib.trials')
local Usage = require('lib.usage')
local Versions = require('lib.versions')

local call, num, set = Store.call, Store.num, Store.set

local EXPLAIN_THE_WAIT = {out_of_memory = true, preempted = true, gpu_taken = true, timed_beside_others = true}

-- The causes that count although the trial was told to suspend. A worker reports an error that followed its signal
-- as "suspended".
local OVERRIDE_A_SUSPENSION = {
  succeeded = true, infeasible = true, diverged = true,
  trial_error = true, timeout = true, out_of_memory = true, timed_beside_others = true,
}

local Attempts = {}

-- Start an attempt of a trial whose slots and GPUs are booked. `worker_name` is that of rank 0.
function Attempts.start(job, trial, worker_name)
  local bookings = Leases.bookings(trial)
  local gpus = Bookings.gpu_count(bookings)
  Deliveries.stop_waiting(job, trial, true)
  Versions.adopt(job, trial)
  Store.add(trial, 'attempts', 1)
  set(job, {[trial.stage .. '_last_start'] = Store.now})
  Trials.move(job, trial, 'running', {
    worker = worker_name, workers = trial.gang or false, accelerator = bookings[1].gpu_model or false,
    gate = false, sent_at = false, updates = job.updates, output = false, due_step = false,
    attempt_at = Store.now, started_at = trial.started_at or Store.now,
    running_with = Stages.resources(job, trial).request, running_gpus = gpus > 0 and gpus,
  })
end

-- Return what a worker needs to run the attempt; see Lease in model/lease.py. `booking` is the trial or an allocation.
function Attempts.lease(job, trial, booking)
  local stage, measurement = Stages.of(job, trial), Stages.measurement(job, trial)
  return {
    job = job.id, trial = trial.id, token = booking.token, gpus = booking.gpus, attempt = trial.attempts,
    shares = booking.shares, needs_largest_gpu = trial.needs_largest_gpu, requeued_for = trial.requeued_for,
    stage = stage.name, params = trial.params, metrics = trial.metrics or '{}', resources = trial.running_with,
    charged = trial.charged, max_attempts = stage.max_attempts, revision = job.revision, code = job.code,
    started_at = trial.attempt_at, trial_age_ms = Store.now - trial.started_at, files = Artifacts.for_attempt(job, trial),
    retention = stage.source == 'sampler' and not trial.baseline and Contenders.retention_for_lease(job) or nil,
    input = trial.input, baseline = trial.baseline, replicate = trial.replicate,
    attributes = trial.attributes, suggested = trial.suggested, origins = trial.origins, warnings = trial.warnings,
    measured = measurement and measurement.metrics, version = trial.version, judged_step = trial.judged_step,
    curve_step = trial.curve_step, curve_seconds = trial.curve_seconds, has_checkpoint = trial.has_checkpoint,
    earlier_seconds = num(trial.seconds) - num(trial.seconds_before), repeats_steps = job.repeats_steps,
    has_outdated_measurement = Stages.measuring(job) and measurement
      and not Versions.is_current(job, measurement),
  }
end

-- Describe a trial to a message that does not hold its lease.
function Attempts.trial_status(job, trial)
  return {
    state = trial.state, header = Trials.has_ended(trial) and Deliveries.header(job, trial) or nil,
    name = job.name, round = trial.round, metric = job.metric, value = trial.value, reason = trial.reason,
  }
end

local function workers_of(trial) return trial.workers and cjson.decode(trial.workers) or {trial.worker} end

-- Record the attempt, if one has started, and release its lease.
local function close(job, trial, result)
  if trial.attempt_at then
    call('RPUSH', trial.key .. ':attempts', cjson.encode({
      number = num(trial.attempts), workers = workers_of(trial),
      resources = cjson.decode(trial.running_with), started_at = num(trial.attempt_at), ended_at = Store.now,
      cause = result.cause, state = result.state, reason = result.reason,
    }))
    Usage.add_attempt(job, trial)
    set(trial, {
      attempt_at = false, running_with = false, running_gpus = false, cancelled_for = false, requeued_for = false,
    })
  end
  local asked_for = trial.measurement and not trial.follows and Store.trial(job, trial.measurement)
  if asked_for and num(asked_for.asker) == trial.id then
    Jobs.abandon_trial(job, asked_for, 'trial ' .. trial.id .. ' no longer waits for it')
  end
  Leases.release(job, trial)
end

-- Release the lease of a trial that was cancelled, whatever its attempt came to.
function Attempts.close_cancelled(job, trial)
  close(job, trial, {cause = 'cancelled', state = 'queued', reason = trial.cancelled_for})
end

-- Have a trial take its timing again alone. A measure stage's later trials then run alone from the start,
-- unless a trainer waits for each: whether that can ever leave them a machine depends on the workers of the time.
local function time_alone(job, trial, resources)
  set(trial, {times_alone = 1})
  if not (trial.parent or trial.asker or Stages.is_sampled(job, trial)) then
    set(job, {measure_resources = cjson.encode(resources)})
  end
  -- What was timed may be the training itself, which its checkpoints would cut short.
  if trial.value and num(trial.attempts) == 1 then Versions.start_over(job, trial) end
end

local function run_again(job, trial, result)
  if result.cause == 'diverged' then Versions.start_over(job, trial) end -- its checkpoints hold NaN too
  if result.cause == 'timed_beside_others' then time_alone(job, trial, result.resources) end
  if result.resources then
    if result.cause == 'out_of_memory' and not trial.resources then Store.add(job, 'out_of_memory_trials', 1) end
    set(trial, {resources = cjson.encode(result.resources), needs_largest_gpu = result.needs_largest_gpu and 1})
  end
  Trials.move(job, trial, 'queued', {
    queue = Stages.resources(job, trial).queue, reason = false, suspending = false,
    requeued_for = EXPLAIN_THE_WAIT[result.cause] and result.reason,
  })
  local waits_for_a_worker = result.blame and result.blame.defer
  if waits_for_a_worker and trial.parent and result.cause == 'diverged' then Trainings.cover_for(job, trial) end
  if waits_for_a_worker and Stages.is_sampled(job, trial) then
    Trials.defer(job, trial)
  elseif trial.lane or Deliveries.live_chord(job, trial) then
    Deliveries.send(job, trial)
  else
    set(trial, {gate = Schema.Gate.ROUND})
  end
end

-- Add the GPU memory of a trial that has run well to what is known of its stage.
local function note_peak(job, trial)
  Store.add(job, trial.stage .. '_peaks', 1)
  for _, name in ipairs({'peak_gpu_memory', 'gpu_capacity'}) do
    local field = trial.stage .. '_' .. name
    set(job, {[field] = math.max(num(job[field]), num(trial[name]))})
  end
end

-- End an attempt whose last process is gone. With `is_outranked`, the caller has seen that its files will not be kept.
function Attempts.finish(job, trial, result, is_outranked)
  if trial.state ~= 'running' then
    Attempts.close_cancelled(job, trial)
    Deliveries.resend(job, trial) -- if it has been resumed, it could not start while this lease stood
    return Jobs.settle(job)
  end
  local is_conclusive = result.state == 'succeeded' or result.state == 'infeasible'
  if trial.halted and not is_conclusive and result.cause ~= 'diverged' then
    result = {cause = 'pruned', state = 'stopped', reason = trial.halted}
  end
  local is_suspended = trial.suspending and not OVERRIDE_A_SUSPENSION[result.cause]
  if is_suspended then result = {cause = 'suspended', state = 'queued', reason = trial.suspending} end
  if result.cause == 'preempted' then result.reason = trial.preempted or result.reason end
  close(job, trial, result)
  if result.charged then Store.add(trial, 'charged', 1) end
  if result.cause == 'stalled' then Store.add(trial, 'stalls', 1) end
  local has_diverged = trial.step and not trial.value
  if result.blame then
    Tallies.note_failure(job, trial, result.blame, result.reason)
  elseif result.state == 'succeeded' or ((result.cause == 'pruned' or is_suspended) and not has_diverged) then
    Tallies.note_success(job, trial, workers_of(trial))
    if trial.peak_gpu_memory then note_peak(job, trial) end
  end
  if not trial.parent then Suspensions.note_change(job) end
  if is_suspended then
    Suspensions.suspend(job, trial)
  elseif result.state == 'queued' then
    run_again(job, trial, result)
  else
    Jobs.complete_trial(job, trial, result, is_outranked)
  end
  Jobs.settle(job)
end

return Attempts
