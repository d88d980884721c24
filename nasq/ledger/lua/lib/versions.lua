-- A stage gets a new version when its code or its `job` block is replaced. Nothing that a trial has reported under
-- one version counts under another.

local Rungs = require('lib.rungs')
local Stages = require('lib.stages')
local Store = require('lib.store')

local call, num, set = Store.call, Store.num, Store.set

local MEASURED_BY_VERSION = {'longest_silence', 'peaks', 'peak_gpu_memory', 'gpu_capacity'}

local Versions = {}

function Versions.of_stage(job, stage_name) return tonumber(job[stage_name .. '_version']) or 1 end

function Versions.of_trial(trial) return tonumber(trial.version) or 1 end

function Versions.is_current(job, trial) return Versions.of_trial(trial) == Versions.of_stage(job, trial.stage) end

-- Give a stage a new version, and forget what its trials have shown of the old one.
function Versions.advance(job, stage, keep_checkpoints)
  local version = Versions.of_stage(job, stage.name) + 1
  set(job, {[stage.name .. '_version'] = version})
  if not keep_checkpoints then set(job, {[stage.name .. '_checkpoints_since'] = version}) end
  for _, name in ipairs(MEASURED_BY_VERSION) do set(job, {[stage.name .. '_' .. name] = false}) end
  if stage.source == 'sampler' then
    Rungs.clear(job)
    set(job, {restarts = false, restart_seconds = false, begins_again = false, shortest_length = false, fit = false})
  end
  if stage.source == 'promotion' then
    call('UNLINK', job.key .. ':ruled_out')
    set(job, {largest_drop = false, review_at_end = 1})
  end
end

-- Have a trial's next attempt start with no reports and no files, or with its checkpoints alone.
function Versions.start_over(job, trial, keep_checkpoints)
  local next_attempt = num(trial.attempts) + 1
  local measurement = Stages.measurement(job, trial)
  call('UNLINK', trial.key .. ':steps', trial.key .. ':curves')
  Rungs.remove(job, trial)
  set(trial, {
    metrics = measurement and measurement.metrics or false, value = false, step = false, origins = false,
    attributes = false, warnings = false, curve_files = false, halted = false,
    curve = false, curve_step = false, curve_seconds = false, has_checkpoint = false,
    due_step = false, judged_step = false, outlook = false, suspending = false,
    output_since = next_attempt, seconds_before = trial.seconds,
  })
  if not trial.parent then set(trial, {suggested = measurement and measurement.suggested or false}) end
  if not keep_checkpoints then set(trial, {checkpoints_since = next_attempt, saved = false}) end
end

-- Put a trial that is about to start under its stage's version.
function Versions.adopt(job, trial)
  if Versions.is_current(job, trial) then return end
  if trial.attempts then
    Versions.start_over(job, trial, Versions.of_trial(trial) >= num(job[trial.stage .. '_checkpoints_since']))
  end
  set(trial, {version = Versions.of_stage(job, trial.stage)})
end

return Versions
