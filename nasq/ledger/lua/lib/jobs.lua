-- What follows from a change to a job: counting a completion, starting more trials, and ending the job.

local Artifacts = require('lib.artifacts')
local Contenders = require('lib.contenders')
local Deliveries = require('lib.deliveries')
local Finalists = require('lib.finalists')
local Notices = require('lib.notices')
local Outbox = require('lib.outbox')
local Proposals = require('lib.proposals')
local Rounds = require('lib.rounds')
local Rungs = require('lib.rungs')
local Schema = require('schema')
local Secrets = require('lib.secrets')
local Stages = require('lib.stages')
local Store = require('lib.store')
local Suspensions = require('lib.suspensions')
local Trainings = require('lib.trainings')
local Trials = require('lib.trials')
local Versions = require('lib.versions')

local add, call, num, set = Store.add, Store.call, Store.num, Store.set

local Jobs = {}

function Jobs.is_active(job) return call('SISMEMBER', 'nasq:active', job.id) == 1 end

-- Whether no trial and no decided round is unfinished.
function Jobs.is_idle(job) return call('EXISTS', job.key .. ':open', job.key .. ':rounds') == 0 end

function Jobs.needs_coordinator(job)
  if Rounds.any_undecided(job) or Finalists.need_a_decision(job) then return true end
  if job.state ~= 'running' then return false end
  return (Rounds.due_review(job) or Rounds.ready(job)) ~= nil or Proposals.are_wanted(job)
end

function Jobs.finish(job, state, reason)
  set(job, {
    state = state, reason = reason or false, ended_at = Store.now, eta = false, paused = false, search_ends_at = false,
    confirming = false,
  })
  Notices.add(job, state, '', {reason = reason or nil})
end

local function cancel(job, trial, reason)
  if trial.state == 'running' then set(trial, {cancelled_for = reason}) end
  Deliveries.withdraw(job, trial)
  Trials.finish(job, trial, 'cancelled', reason)
  call('ZADD', job.key .. ':resumable', trial.id, trial.id)
  local is_missed = trial.baseline and not trial.replicate and job.state ~= 'cancelled' and job.state ~= 'failed'
  if is_missed then set(job, {unsuccessful_baseline = trial.id}) end
  Suspensions.note_change(job)
end

-- Cancel one trial of a job that goes on. A promoted trial is not resumed, but its parent can be promoted again.
function Jobs.drop_trial(job, trial, reason)
  cancel(job, trial, reason)
  if trial.parent then
    call('ZREM', job.key .. ':resumable', trial.id)
    Trainings.drop(job, trial)
  end
  Deliveries.answer_header(job, trial)
end

-- Cancel one trial for good. Its architecture is not proposed or promoted again, unless a user asks for that.
-- A trial that is cancelled already is only kept from being resumed.
function Jobs.abandon_trial(job, trial, reason)
  local is_open = not Trials.has_ended(trial)
  if is_open then cancel(job, trial, reason) end
  if call('ZREM', job.key .. ':resumable', trial.id) == 1 and Stages.of(job, trial).source == 'proposal' then
    Proposals.give_back(job, trial)
  end
  if not is_open then return end
  if Stages.is_sampled(job, trial) then Rungs.complete(job, trial) end
  Deliveries.answer_header(job, trial)
end

-- Queue the trials again that were cancelled with the job, or when it stopped its search for a budget.
function Jobs.requeue_cancelled(job)
  for _, id in ipairs(Store.members(job.key .. ':resumable')) do
    local trial = Store.trial(job, id)
    if not trial.replicate or Versions.is_current(job, trial) then -- a new version has finalists of its own
      set(trial, {charged = false, failed_on = false, suspects = false})
      if num(job.unsuccessful_baseline) == trial.id then set(job, {unsuccessful_baseline = false}) end
      Trials.queue(job, trial)
      Suspensions.restore(job, trial)
      if trial.round then Rounds.move(job, Store.round(job, trial.round), 'waiting') end
    end
  end
  call('DEL', job.key .. ':resumable')
  Suspensions.note_change(job)
  for number = 1, num(job.rounds) do
    local round = Store.round(job, number)
    if round.state == 'cancelled' then Rounds.move(job, round, 'waiting') end
  end
end

-- Whether a search would have anything to run if it were not stopped for a budget.
function Jobs.has_more_to_try(job) return Proposals.would_be_left(job) or Store.exists(job.key .. ':resumable') end

-- Let a search that has stopped for a budget go on. If it has nothing left to try, it stays stopped, since only
-- then does the budget policy promote the leaders that fit now.
function Jobs.restart_search(job)
  if not Jobs.has_more_to_try(job) then return end
  set(job, {stopped_for = false, kept_open = false})
  Jobs.requeue_cancelled(job)
end

-- Cancel a round that was decided only after its job had ended.
function Jobs.cancel_round(job, round)
  local reason = ({failed = 'the job failed', cancelled = 'the job was cancelled'})[job.state] or job.reason
  for _, trial in ipairs(Rounds.unended_trials(job, round)) do cancel(job, trial, reason) end
  Rounds.move(job, round, 'cancelled')
end

-- Cancel the unfinished trials for which `is_doomed` is true, by default all, so that resuming requeues them.
function Jobs.cancel_trials(job, reason, is_doomed)
  local cancelled = {}
  for _, id in ipairs(Store.members(job.key .. ':open')) do
    local trial = Store.trial(job, id)
    if not is_doomed or is_doomed(trial) then
      cancel(job, trial, reason)
      table.insert(cancelled, trial)
    end
  end
  for _, number in ipairs(job.state ~= 'running' and Store.members(job.key .. ':rounds') or {}) do
    local round = Store.round(job, number)
    if #Rounds.unended_trials(job, round) == 0 then Rounds.move(job, round, 'cancelled') end
  end
  for _, trial in ipairs(cancelled) do Deliveries.answer_header(job, trial) end
end

-- Cancel the trials that were left to finish when the job failed.
function Jobs.cancel_spared(job, reason)
  local spared = Store.words(job.spared)
  Jobs.cancel_trials(job, reason, function(trial) return Store.contains(spared, tostring(trial.id)) end)
  set(job, {spared = false})
end

local function with_example(job, reason, stage)
  local id = job['last_unsuccessful_' .. stage.name]
  return id and reason .. '; trial ' .. id .. ': ' .. Store.trial(job, id).reason or reason
end

-- Return why a stage has too many failed trials, or nil. `failures` counts them since the job was started or resumed.
local function failure_limit_reason(job, stage, failures)
  local is_sampled = stage.source == 'sampler'
  local counter = is_sampled and 'completions' or 'measurements'
  local ended = num(job[counter])
  local since_start = ended - num(job[counter .. '_at_start'])
  -- The default limit is a share of the budget, which says nothing if the number of trials is open.
  local needs_majority = job.fail_fast and (job.uncounted or not is_sampled)
  if failures >= num(job.failure_limit) and not (needs_majority and failures * 2 <= since_start) then
    return failures .. ' ' .. stage.name .. (failures == 1 and ' trial' or ' trials') .. ' failed, which is the limit'
  end
  if job.fail_fast and Trials.count(job, stage, 'failed') == ended and failures >= 5 then
    return 'the first 5 ' .. stage.name .. ' trials all failed'
  end
end

-- Promoted trials that already run may finish, until the job's timeout.
local function count_failure(job, stage)
  local failures = add(job, stage.source == 'sampler' and 'failures' or 'measure_failures', 1)
  local reason = failure_limit_reason(job, stage, failures)
  if not reason then return end
  Jobs.finish(job, 'failed', with_example(job, reason, stage))
  local spared = {}
  Jobs.cancel_trials(job, 'the job failed', function(trial)
    if trial.state ~= 'running' or Stages.of(job, trial).source ~= 'promotion' then return true end
    table.insert(spared, trial.id)
  end)
  set(job, {spared = #spared > 0 and table.concat(spared, ' ')})
end

-- Pass a measured architecture on to the sampled stage, or give its place in the budget back.
local function complete_measurement(job, trial)
  add(job, 'measurements', 1)
  call('RPUSH', job.key .. ':results', trial.id)
  if trial.state ~= 'succeeded' then
    Proposals.give_back(job, trial)
    return Artifacts.discard(job, trial)
  end
  add(job, 'measuring', -1)
  Trials.create_sampled(job, {
    fingerprint = trial.fingerprint, params = trial.params, by_hand = trial.by_hand, measurement = trial.id, follows = 1,
    suggested = trial.suggested,
  })
end

local function complete_sampled(job, trial, score, is_outranked)
  call('RPUSH', job.key .. ':completed', trial.id)
  if job.measure_limit then call('RPUSH', job.key .. ':results', trial.id) end
  Rungs.complete(job, trial)
  Trials.end_deferral(job)
  if trial.baseline and score then
    set(job, {baseline_trial = trial.id})
    Trainings.train_baseline(job)
  end
  if job.keep and is_outranked then
    Artifacts.discard(job, trial)
  elseif job.keep then
    Contenders.add(job, trial, score)
  end
  if job.frequency and job.completions % job.frequency == 0 then Rounds.open(job) end
end

-- Whether a trial that has ended should be the example if its stage has no success. A failure says the most.
local function is_worth_quoting(job, stage, trial)
  if trial.state == 'succeeded' or trial.replicate then return false end
  return trial.state == 'failed' or trial.parent ~= nil or Trials.count(job, stage, 'failed') == 0
end

-- End a trial with `result`, `{state, reason, score, other_scores}`, and count it. With `is_outranked`, the worker has
-- already seen that the trial's files will not be kept.
function Jobs.complete_trial(job, trial, result, is_outranked)
  local stage, state = Stages.of(job, trial), result.state
  Trials.finish(job, trial, state, result.reason)
  if stage.source == 'request' then return end -- the trial that asked for it answers for it
  local score = state == 'succeeded' and stage.source ~= 'proposal' and result.score or nil
  if stage.source == 'sampler' then
    set(trial, {completion = add(job, 'completions', 1), other_scores = score and result.other_scores})
  end
  if state == 'stopped' and trial.outlook then
    set(job, {saved_seconds = num(job.saved_seconds) + cjson.decode(trial.outlook).remaining_seconds})
  else
    set(trial, {outlook = false})
  end
  if score then
    call('ZADD', job.key .. ':ranking:' .. stage.name, score, Trials.ranking_member(trial.id, trial.completion))
  elseif is_worth_quoting(job, stage, trial) then
    set(job, {['last_unsuccessful_' .. stage.name] = trial.id})
  end
  if state == 'failed' and not trial.replicate then call('ZADD', job.key .. ':retryable', trial.id, trial.id) end
  if trial.baseline and not trial.replicate then set(job, {unsuccessful_baseline = state ~= 'succeeded' and trial.id}) end
  if stage.source == 'promotion' then return Trainings.complete(job, trial, score) end
  if stage.source == 'sampler' then
    complete_sampled(job, trial, score, is_outranked)
  else
    complete_measurement(job, trial)
  end
  if state == 'failed' then count_failure(job, stage) end
end

-- An undecided round's trials get the next ids, so that ids do not depend on how soon it is decided.
local function start_sampled_trials(job, stage)
  -- With a measure stage, the held trials are new ones, and a trial that continues goes before them.
  if not job.measure_limit then Trials.release(job, stage.name) end
  if not job.paused and not Rounds.any_undecided(job) then
    Proposals.start(job)
    if job.deferred and Proposals.are_spent(job) then Trials.end_deferral(job) end
  end
  Trials.release(job, stage.name)
  if job.measure_limit then Trials.release(job, Stages.measuring(job).name) end
end

-- Return why a search that is over has not used its whole budget, unless that is because the space has run out.
local function why_cut_short(job)
  if num(job.completions) >= Proposals.budget(job) then return nil end
  if job.stopped_for then return "the search stopped for the job's " .. job.stopped_for end
  return Proposals.measure_limit_reached(job) and 'the search reached measure.max_trial_count, ' .. job.measure_limit
end

-- End a job as succeeded if each of its stages has a succeeded trial. `why` says why it ends early, if it does.
function Jobs.conclude(job, why)
  for _, stage in ipairs(Stages.all(job)) do
    if stage.source ~= 'request' and Trials.count(job, stage, 'succeeded') == 0 then
      local lack = 'no ' .. stage.name .. ' trial succeeded'
      return Jobs.finish(job, 'failed', with_example(job, why and why .. ', and ' .. lack or lack, stage))
    end
  end
  Jobs.finish(job, 'succeeded', why or Proposals.remaining(job) > 0 and 'every architecture of the space was tried')
end

local function is_only_baseline_left(job)
  if call('ZCARD', job.key .. ':open') ~= 1 or Store.exists(job.key .. ':rounds') then return false end
  return Store.trial(job, Store.members(job.key .. ':open')[1]).baseline ~= nil
end

-- End a job whose search is over, once its trainings are too and its finalists are confirmed. The repeats do not wait
-- for the baseline's training, which may be much longer than the others.
local function confirm_or_conclude(job)
  if job.confirming or job.kept_open or Rounds.any_undecided(job) then return end
  local is_idle = Jobs.is_idle(job)
  if (is_idle or is_only_baseline_left(job)) and Finalists.are_unconfirmed(job) then
    Finalists.begin(job, Finalists.seeds(job))
  elseif is_idle then
    Jobs.conclude(job, why_cut_short(job))
  end
end

-- Start whatever can start, and end the job if nothing is left. Every command that changes a job ends with this.
function Jobs.settle(job)
  Trials.release(job, Schema.MANUAL)
  local on_request = Stages.on_request(job)
  if on_request then Trials.release(job, on_request.name) end
  if job.state == 'running' then
    local stage = Stages.sampled(job)
    start_sampled_trials(job, stage)
    if Proposals.open_trials(job) + num(job.suspended) == 0 and Proposals.are_spent(job) then
      if job.frequency and num(job.completions) > num(job.last_round_after) then
        Rounds.open(job)
      elseif job.review_at_end then
        set(job, {vacancies = Stages.promoted(job).parallel})
      end
      set(job, {review_at_end = false})
      confirm_or_conclude(job)
    elseif job.confirming then
      set(job, {confirming = false}) -- an update has let the search go on
    end
  end
  if Rounds.any_undecided(job) then
    Outbox.undecided = job.id
  elseif Jobs.needs_coordinator(job) then
    Deliveries.ask_coordinator(job)
  elseif job.state ~= 'running' and Jobs.is_idle(job) and not job.confirming and not Store.exists(job.key .. ':leases') then
    call('SREM', 'nasq:active', job.id)
    Secrets.delete(job)
  end
end

return Jobs
