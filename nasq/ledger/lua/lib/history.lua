-- What a job's sampler and its stopping policy read of its trials. The types are in model/history.py.

local Proposals = require('lib.proposals')
local Stages = require('lib.stages')
local Store = require('lib.store')
local Trials = require('lib.trials')
local Versions = require('lib.versions')

local call, num = Store.call, Store.num

local FIELDS = {
  'stage', 'state', 'metrics', 'suggested', 'follows', 'measurement', 'version', 'attempts', 'output_since', 'seconds',
  'seconds_before', 'curve', 'curve_seconds', 'judged_step', 'outlook', 'halted', 'suspending', 'has_checkpoint',
}

local History = {}

-- Return a cursor for the job's history up to so many trials and results.
function History.cursor(job, trials, results)
  local completed = results > 0 and call('LINDEX', select(2, Proposals.results(job)), results - 1) or 0
  local created_at = call('HGET', job.key .. ':trial:' .. trials, 'created_at') or ''
  local ended_at = call('HGET', job.key .. ':trial:' .. completed, 'ended_at') or ''
  return {trials = trials, results = results, stamp = created_at .. ':' .. ended_at}
end

-- Whether the ledger still has the history that a cursor has read. It may have come back from an older copy.
function History.has(job, cursor)
  if cursor.trials > num(job.trials) or cursor.results > Proposals.results(job) then return false end
  return cursor.stamp == History.cursor(job, cursor.trials, cursor.results).stamp
end

local function read_trial(job, id) return Store.part(job.key .. ':trial:' .. id, id, FIELDS) end

local function first_trial(trial) return trial.follows and trial.measurement or trial.id end

local function starts_of(trial) return math.max(num(trial.attempts) - (tonumber(trial.output_since) or 1) + 1, 1) end

-- Return the first trials of the architectures that a user has cancelled for good, and that so get no result.
function History.abandoned(job)
  local ids = {}
  for _, id in ipairs(call('ZDIFF', 2, job.key .. ':in:cancelled', job.key .. ':resumable')) do
    local trial = Store.part(job.key .. ':trial:' .. id, id, {'fingerprint', 'follows', 'measurement'})
    if trial.fingerprint then table.insert(ids, first_trial(trial)) end
  end
  return ids
end

-- Return an EndedTrial.
function History.ended(job, id)
  local trial = read_trial(job, id)
  local ended = {
    trial = first_trial(trial), state = trial.state, metrics = trial.metrics or '{}', suggested = trial.suggested,
    is_measurement = not Stages.is_sampled(job, trial),
  }
  if ended.is_measurement then return ended end
  ended.points, ended.starts = trial.curve, starts_of(trial)
  if Versions.is_current(job, trial) then ended.seconds = num(trial.seconds) - num(trial.seconds_before) end
  if trial.state == 'stopped' and (trial.curve or trial.judged_step) then
    ended.is_predicted, ended.outlook = true, trial.outlook
    ended.seconds = ended.seconds and trial.curve_seconds or ended.seconds -- what came after its curve is of no use
  end
  return ended
end

local function unfinished(job, trial)
  local described = {id = trial.id, trial = first_trial(trial), attempts = num(trial.attempts), state = 'waiting'}
  if trial.suspending then
    described.state = 'suspended'
  elseif trial.state == 'running' then
    described.state = 'running'
  end
  if not Versions.is_current(job, trial) then return described end -- it will start over
  described.metrics, described.points, described.seconds = trial.metrics, trial.curve, trial.curve_seconds
  described.starts, described.judged_step = starts_of(trial), trial.judged_step
  described.can_resume = trial.has_checkpoint ~= nil and not job.begins_again
  return described
end

-- Return a SearchState. It takes longer with the trials that have not ended.
function History.search_state(job)
  local stage, trials, stopping = Stages.sampled(job), {}, 0
  for _, id in ipairs(Store.members(job.key .. ':open')) do
    local trial = read_trial(job, id)
    if trial.stage == stage.name then
      if trial.state == 'running' and (trial.halted or trial.suspending) then stopping = stopping + 1 end
      if not trial.halted then table.insert(trials, unfinished(job, trial)) end
    end
  end
  local ends_at = job.search_ends_at or job.deadline
  return {
    unfinished = trials, parallel = stage.parallel, batches = num(job.batches), changes = num(job.changes),
    room = math.max(math.max(Trials.room(job, stage.name), Proposals.room(job)) + stopping, 0),
    is_exhausted = job.exhausted ~= nil, restart_seconds = job.restart_seconds, fit = job.fit,
    seconds_left = ends_at and math.max(ends_at - Store.now, 0) / 1000,
  }
end

return History
