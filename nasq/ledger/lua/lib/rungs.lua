-- The scores that trials have reached at the rungs of early stopping. policies/pruning.py compares them.

local Store = require('lib.store')

local call, num, set, words = Store.call, Store.num, Store.set, Store.words

local MOST_COMPARED = 256

local Rungs = {}

local function key_of(job, rung) return job.key .. ':rung:' .. rung end

-- Store a report's scores. Each replaces the one that the trial had at its rung.
function Rungs.record(job, trial, report)
  for _, reached in ipairs(report.rungs) do
    if not Store.contains(words(job.rungs), reached.rung) then
      set(job, {rungs = (job.rungs or '') .. ' ' .. reached.rung})
    end
    local key = key_of(job, reached.rung)
    call('ZADD', key, reached.score, trial.id)
    if job.objectives then
      call('ZREMRANGEBYSCORE', key .. ':scores', trial.id, trial.id)
      call('ZADD', key .. ':scores', trial.id, trial.id .. ' ' .. reached.score .. ' ' .. reached.other_scores)
    end
  end
  if job.rungs then call(report.unconfirmed and 'SADD' or 'SREM', job.key .. ':unconfirmed', trial.id) end
  if report.repeats_steps and not job.repeats_steps then set(job, {repeats_steps = 1}) end
  if num(report.step) > num(job.furthest_step) then set(job, {furthest_step = report.step}) end
end

-- Return every objective's score for the newest trials at a rung, without those that may yet break a constraint.
local function newest_scores(job, key)
  local newest = {}
  for _, entry in ipairs(call('ZRANGE', key .. ':scores', 0, MOST_COMPARED - 1, 'REV')) do
    local scores = words(entry)
    if call('SISMEMBER', job.key .. ':unconfirmed', table.remove(scores, 1)) == 0 then table.insert(newest, scores) end
  end
  return newest[1] and newest
end

-- Describe the other trials at a rung, for a trial that arrives there with `score`.
function Rungs.peers(job, trial, rung, score)
  local key, unconfirmed = key_of(job, rung), {}
  for _, id in ipairs(call('SMEMBERS', job.key .. ':unconfirmed')) do
    unconfirmed[#unconfirmed + 1] = call('ZSCORE', key, id) or nil
  end
  return {
    already_there = call('ZSCORE', key, trial.id) and true, total = call('ZCARD', key),
    better = call('ZCOUNT', key, '-inf', '(' .. score), unconfirmed = unconfirmed, furthest_step = job.furthest_step,
    scores = job.objectives and newest_scores(job, key), repeats_steps = job.repeats_steps and true,
  }
end

function Rungs.remove(job, trial)
  for _, rung in ipairs(words(job.rungs)) do
    call('ZREM', key_of(job, rung), trial.id)
    call('ZREMRANGEBYSCORE', key_of(job, rung) .. ':scores', trial.id, trial.id)
  end
end

-- Note that a trial has completed. One that failed or is infeasible leaves the rungs: networks that are too large,
-- for a limit or for memory, tend to score well, and would have feasible ones pruned.
function Rungs.complete(job, trial)
  if not job.rungs then return end
  call('SREM', job.key .. ':unconfirmed', trial.id)
  if trial.state ~= 'succeeded' and trial.state ~= 'stopped' then Rungs.remove(job, trial) end
end

function Rungs.clear(job)
  for _, rung in ipairs(words(job.rungs)) do call('UNLINK', key_of(job, rung), key_of(job, rung) .. ':scores') end
  call('UNLINK', job.key .. ':unconfirmed')
  set(job, {rungs = false, furthest_step = false, repeats_steps = false})
end

return Rungs
