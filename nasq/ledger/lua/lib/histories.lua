-- How each stage of a job has gone on each worker. policies/blame.py decides what follows from that.
-- A history is JSON: {worker, stage, failures, excused, reason, failed_at, blamed_at, cleared_at}.

local Notices = require('lib.notices')
local Store = require('lib.store')

local call, set = Store.call, Store.set

local Histories = {}

local function read(job, stage, worker)
  local stored = call('HGET', job.key .. ':histories', stage .. ' ' .. worker)
  return stored and cjson.decode(stored) or {worker = worker, stage = stage, failures = 0, excused = 0}, stored
end

local function write(job, history)
  call('HSET', job.key .. ':histories', history.stage .. ' ' .. history.worker, cjson.encode(history))
end

local function with_name(names, name)
  local list = cjson.decode(names or '[]')
  if not Store.contains(list, name) then table.insert(list, name) end
  return cjson.encode(list)
end

-- Count a failure as the worker's fault, and blame the worker unless it has had a success since.
local function excuse(job, history)
  history.excused = history.excused + 1
  set(job, {has_excused = 1})
  if history.failures == 0 then return end
  history.failed_at, history.blamed_at = Store.now, history.blamed_at or Store.now
  Notices.add(job, 'barred', history.worker, {worker = history.worker, stage = history.stage, reason = history.reason})
end

-- Note a failed attempt. `blame` is {worker, at_fault}; see Blame in policies/blame.py.
function Histories.note_failure(job, trial, blame, reason)
  local history = read(job, trial.stage, blame.worker)
  history.failures, history.reason, history.failed_at = history.failures + 1, reason, Store.now
  if blame.at_fault == 'known' then excuse(job, history) end
  write(job, history)
  set(trial, {
    failed_on = with_name(trial.failed_on, blame.worker), failed_at = Store.now, failed_for = reason,
    suspects = blame.at_fault == 'if_it_succeeds' and with_name(trial.suspects, blame.worker) or nil,
  })
end

-- Clear the workers that have run a trial well, and blame those on which it failed before.
function Histories.note_success(job, trial, workers)
  for _, worker in ipairs(workers) do
    local history, stored = read(job, trial.stage, worker)
    if not stored or history.failures > 0 then
      history.failures, history.blamed_at, history.cleared_at = 0, nil, Store.now
      write(job, history)
    end
  end
  for _, worker in ipairs(trial.suspects and cjson.decode(trial.suspects) or {}) do
    if not Store.contains(workers, worker) then
      local history = read(job, trial.stage, worker)
      excuse(job, history)
      write(job, history)
    end
  end
end

function Histories.is_blamed(job, stage, worker)
  return job.has_excused ~= nil and read(job, stage, worker).blamed_at ~= nil
end

-- Return the histories for which `is_wanted` is true; see WorkerHistory in policies/blame.py.
function Histories.list(job, is_wanted)
  local list = {}
  for _, stored in ipairs(call('HVALS', job.key .. ':histories')) do
    local history = cjson.decode(stored)
    if is_wanted(history) then
      table.insert(list, {
        worker = history.worker, stage = history.stage, failures = history.failures, excused = history.excused,
        reason = history.reason, failed_ago = history.failed_at and (Store.now - history.failed_at) / 1000,
        cleared_ago = history.cleared_at and (Store.now - history.cleared_at) / 1000,
        blamed_for = history.blamed_at and (history.failed_at - history.blamed_at) / 1000,
      })
    end
  end
  return list
end

function Histories.of_stage(job, stage) return Histories.list(job, function(each) return each.stage == stage end) end

local blamed = {} -- read once a call, since every pending trial of a stage needs them

function Histories.blamed(job, stage)
  if not job.has_excused then return nil end
  local name = job.id .. ':' .. stage
  blamed[name] = blamed[name] or Histories.list(job, function(each) return each.stage == stage and each.blamed_at end)
  return blamed[name]
end

return Histories
