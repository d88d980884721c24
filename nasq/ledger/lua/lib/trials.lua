-- Creating trials, changing their states, and holding them back under their lanes' parallel limits.

local Deliveries = require('lib.deliveries')
local Schema = require('schema')
local Stages = require('lib.stages')
local Store = require('lib.store')

local Gate, add, call, set = Schema.Gate, Store.add, Store.call, Store.set

local DEFERRED = 2e12 -- added to a trial's score in `:held`

local Trials = {}

function Trials.has_ended(trial) return trial.state ~= 'queued' and trial.state ~= 'running' end

-- Change a trial's state together with the job's counters and indexes, and write `changes` with it.
function Trials.move(job, trial, state, changes)
  if trial.state then
    add(job, trial.stage .. ':' .. trial.state, -1)
    call('ZREM', job.key .. ':in:' .. trial.state, trial.id)
  end
  call('ZADD', job.key .. ':in:' .. state, trial.id, trial.id)
  add(job, trial.stage .. ':' .. state, 1)
  changes.state = state
  set(trial, changes)
end

function Trials.count(job, stage, state) return Store.num(job[stage.name .. ':' .. state]) end

-- Return how many of a stage's trials are running or queued, and not suspended.
function Trials.count_active(job, stage)
  local suspended = stage.source == 'sampler' and Store.num(job.suspended) or 0
  return Trials.count(job, stage, 'queued') + Trials.count(job, stage, 'running') - suspended
end

-- Hold a queued trial back until its lane has room. Those that a user asked for are released first.
function Trials.hold(job, trial)
  Deliveries.stop_waiting(job, trial)
  set(trial, {gate = Gate.HELD})
  call('SREM', job.key .. ':released:' .. trial.lane, trial.id)
  call('ZADD', job.key .. ':held:' .. trial.lane, trial.id + (trial.by_hand and 0 or 1e12), trial.id)
end

-- Hold back a lane's newest trial that has not started, to free its place. Returns whether there was one.
function Trials.hold_back_newest(job, lane)
  local newest
  for _, id in ipairs(call('SMEMBERS', job.key .. ':released:' .. lane)) do
    local trial = Store.trial(job, id)
    if not trial.by_hand and not trial.attempts and (not newest or trial.id > newest.id) then newest = trial end
  end
  if newest then Trials.hold(job, newest) end
  return newest ~= nil
end

-- Hold a sampled trial back until the job's next completion, so that a new trial gets its place meanwhile.
function Trials.defer(job, trial)
  Trials.hold(job, trial)
  call('ZADD', job.key .. ':held:' .. trial.lane, DEFERRED + trial.id, trial.id)
  add(job, 'deferred', 1)
end

function Trials.end_deferral(job)
  if not job.deferred then return end
  local key = job.key .. ':held:' .. Stages.sampled(job).name
  for _, id in ipairs(call('ZRANGE', key, DEFERRED, '+inf', 'BYSCORE')) do call('ZADD', key, id, id) end
  set(job, {deferred = false})
end

-- Queue a trial that is new or was cancelled.
function Trials.queue(job, trial)
  local queue = Stages.resources(job, trial).queue
  Trials.move(job, trial, 'queued', {queue = queue, reason = false, ended_at = false, halted = false})
  call('ZADD', job.key .. ':open', trial.id, trial.id)
  call('SADD', 'nasq:active', job.id)
  if trial.lane then Trials.hold(job, trial) else set(trial, {gate = Gate.ROUND}) end
end

local function create(job, fields)
  local id = add(job, 'trials', 1)
  local trial = Store.new(job.key .. ':trial:' .. id, id)
  fields.created_at = Store.now
  if job.baseline and fields.fingerprint == job.baseline then fields.baseline = 1 end
  set(trial, fields)
  Trials.queue(job, trial)
  return trial
end

local function measured_metrics(job, trial)
  local measurement = Stages.measurement(job, trial)
  return measurement and measurement.metrics
end

-- Create a trial of the sampled stage. `fields` has fingerprint and params, and may have by_hand, measurement,
-- follows and suggested.
function Trials.create_sampled(job, fields)
  fields.stage = Stages.sampled(job).name
  fields.lane, fields.metrics = fields.stage, measured_metrics(job, fields)
  local trial = create(job, fields)
  add(job, 'search_trials', 1)
  call('HSET', job.key .. ':seen', fields.fingerprint, trial.id)
  return trial
end

-- Create an architecture's first trial. If that is a measure trial, a sampled trial of the budget is kept for it.
function Trials.create_first(job, fingerprint, params, by_hand)
  local fields, stage = {fingerprint = fingerprint, params = params, by_hand = by_hand and 1}, Stages.measuring(job)
  if not stage then return Trials.create_sampled(job, fields) end
  fields.stage, fields.lane = stage.name, stage.name
  fields.resources, fields.times_alone = job.measure_resources, job.measure_resources and 1
  local trial = create(job, fields)
  add(job, 'measure_trials', 1)
  add(job, 'measuring', 1)
  call('HSET', job.key .. ':seen', fingerprint, trial.id)
  return trial
end

-- Create a trial that measures the model which `asker` has stored under the key `input`.
function Trials.create_requested(job, asker, input)
  local stage = Stages.on_request(job).name
  local trial = create(job, {stage = stage, lane = stage, params = asker.params, input = input, asker = asker.id})
  set(asker, {measurement = trial.id})
  return trial
end

-- Create a trial of the promoted stage. Only lib/trainings.lua calls this.
function Trials.create_promoted(job, parent, round)
  return create(job, {
    stage = Stages.promoted(job).name, params = parent.params, suggested = parent.suggested, parent = parent.id,
    round = round, lane = not round and Schema.MANUAL, baseline = parent.baseline,
    measurement = parent.measurement, metrics = measured_metrics(job, parent),
  })
end

-- Give a trial its final state. Its lease, if it has one, stands until its processes are gone.
function Trials.finish(job, trial, state, reason)
  Deliveries.stop_waiting(job, trial)
  call('ZREM', job.key .. ':open', trial.id)
  if trial.gate == Gate.SUSPENDED then add(job, 'suspended', -1) end
  if state ~= 'cancelled' then set(trial, {suspending = false}) end
  if trial.lane then
    call('ZREM', job.key .. ':held:' .. trial.lane, trial.id)
    call('SREM', job.key .. ':released:' .. trial.lane, trial.id)
  end
  Trials.move(job, trial, state, {
    reason = reason or false, ended_at = Store.now, gate = false, sent_at = false,
  })
end

-- Return how many more trials a lane may release. It is below 0 after an update has lowered the limit.
function Trials.room(job, lane)
  local stage = lane == Schema.MANUAL and Stages.promoted(job) or Stages.named(job, lane)
  local for_baseline = lane == Schema.MANUAL and job.baseline and 1 or 0
  return stage and stage.parallel + for_baseline - call('SCARD', job.key .. ':released:' .. lane) or 0
end

-- Send as many of a lane's held trials as it has room for.
function Trials.release(job, lane)
  local key = job.key .. ':held:' .. lane
  for _ = 1, Trials.room(job, lane) do
    local id = call('ZRANGE', key, '-inf', DEFERRED, 'BYSCORE', 'LIMIT', 0, 1)[1]
    if not id then return end
    call('ZREM', key, id)
    call('SADD', job.key .. ':released:' .. lane, id)
    Deliveries.send(job, Store.trial(job, id))
  end
end

-- Return a trial's member in its stage's ranking. Equal scores sort by completion, or else by id.
function Trials.ranking_member(id, completion) return string.format('%012d:%d', completion or id, id) end

-- Return a stage's best `count` succeeded trials, or with 0 all, each as {trial, number, scores}. `number` is
-- a sampled trial's completion. Only the first objective counts, and is in `scores`.
function Trials.ranked(job, stage_name, count)
  local flat, ranked = call('ZRANGE', job.key .. ':ranking:' .. stage_name, 0, count - 1, 'WITHSCORES'), {}
  for i = 1, #flat, 2 do
    local number, id = string.match(flat[i], '^(%d+):(%d+)$')
    table.insert(ranked, {trial = tonumber(id), number = tonumber(number), scores = {flat[i + 1]}})
  end
  return ranked
end

-- Return only the ids of `Trials.ranked`.
function Trials.best(job, stage_name, count)
  local ids = {}
  for i, ranked in ipairs(Trials.ranked(job, stage_name, count)) do ids[i] = ranked.trial end
  return ids
end

return Trials
