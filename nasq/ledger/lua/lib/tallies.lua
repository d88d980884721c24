-- How each stage of a job has gone on each worker. policies/blame.py decides what follows from that.
-- A tally is JSON: {worker, stage, failures, excused, reason, failed_at, blamed_at, cleared_at}.

local Notices = require('lib.notices')
local Store = require('lib.store')

local call, set = Store.call, Store.set

local Tallies = {}

local function read(job, stage, worker)
  local stored = call('HGET', job.key .. ':histories', stage .. ' ' .. worker)
  return stored and cjson.decode(stored) or {worker = worker, stage = stage, failures = 0, excused = 0}, stored
end

local function write(job, tally)
  call('HSET', job.key .. ':histories', tally.stage .. ' ' .. tally.worker, cjson.encode(tally))
end

local function with_name(names, name)
  local list = cjson.decode(names or '[]')
  if not Store.contains(list, name) then table.insert(list, name) end
  return cjson.encode(list)
end

-- Count a failure as the worker's fault, and blame the worker unless it has had a success since.
local function excuse(job, tally)
  tally.excused = tally.excused + 1
  set(job, {has_excused = 1})
  if tally.failures == 0 then return end
  -- Only a new failure makes a bar longer. An old one may be excused long after the worker was mended.
  if not tally.blamed_at then tally.failed_at, tally.blamed_at = Store.now, Store.now end
  Notices.add(job, 'barred', tally.worker, {worker = tally.worker, stage = tally.stage, reason = tally.reason})
end

-- Note a failed attempt. `blame` is {worker, at_fault}; see Blame in policies/blame.py.
function Tallies.note_failure(job, trial, blame, reason)
  local tally = read(job, trial.stage, blame.worker)
  tally.failures, tally.reason, tally.failed_at = tally.failures + 1, reason, Store.now
  if blame.at_fault == 'known' then excuse(job, tally) end
  write(job, tally)
  if blame.at_fault == 'known' then return end -- that says nothing of the trial, and the bar keeps it away for now
  set(trial, {
    failed_on = with_name(trial.failed_on, blame.worker), failed_at = Store.now, failed_for = reason,
    suspects = blame.at_fault == 'if_it_succeeds' and with_name(trial.suspects, blame.worker) or nil,
  })
end

-- Clear the workers that have run a trial well, and blame those on which it failed before.
function Tallies.note_success(job, trial, workers)
  for _, worker in ipairs(workers) do
    local tally, stored = read(job, trial.stage, worker)
    if not stored or tally.failures > 0 then
      tally.failures, tally.blamed_at, tally.cleared_at = 0, nil, Store.now
      write(job, tally)
    end
  end
  for _, worker in ipairs(trial.suspects and cjson.decode(trial.suspects) or {}) do
    if not Store.contains(workers, worker) then
      local tally = read(job, trial.stage, worker)
      excuse(job, tally)
      write(job, tally)
    end
  end
end

function Tallies.is_blamed(job, stage, worker)
  return job.has_excused ~= nil and read(job, stage, worker).blamed_at ~= nil
end

-- Return the tallies for which `is_wanted` is true; see WorkerTally in policies/blame.py.
function Tallies.list(job, is_wanted)
  local list = {}
  for _, stored in ipairs(call('HVALS', job.key .. ':histories')) do
    local tally = cjson.decode(stored)
    if is_wanted(tally) then
      table.insert(list, {
        worker = tally.worker, stage = tally.stage, failures = tally.failures, excused = tally.excused,
        reason = tally.reason, failed_ago = tally.failed_at and (Store.now - tally.failed_at) / 1000,
        cleared_ago = tally.cleared_at and (Store.now - tally.cleared_at) / 1000,
        blamed_for = tally.blamed_at and (tally.failed_at - tally.blamed_at) / 1000,
      })
    end
  end
  return list
end

function Tallies.of_stage(job, stage) return Tallies.list(job, function(each) return each.stage == stage end) end

local blamed = {} -- read once a call, since every pending trial of a stage needs them

function Tallies.blamed(job, stage)
  if not job.has_excused then return nil end
  local name = job.id .. ':' .. stage
  blamed[name] = blamed[name] or Tallies.list(job, function(each) return each.stage == stage and each.blamed_at end)
  return blamed[name]
end

return Tallies
