-- The completed search trials that may be among a job's best, now or after later completions. They keep their files.
-- With several objectives, every top is also chosen from them. policies/retention.py says when one drops out.

local Rounds = require('lib.rounds')
local Stages = require('lib.stages')
local Store = require('lib.store')
local Trainings = require('lib.trainings')
local Trials = require('lib.trials')

local call = Store.call

local MOST_IN_A_LEASE = 32

local Contenders = {}

-- Enter a completed trial. `score` is nil unless it has succeeded.
function Contenders.add(job, trial, score)
  local scores = score and score .. ' ' .. (trial.other_scores or '') or ''
  call('HSET', job.key .. ':contenders', trial.id, trial.completion .. ' ' .. scores)
end

-- Start again from the ranking, when a job's `keep` has changed. Other trials keep whatever files they have.
function Contenders.reset(job)
  call('DEL', job.key .. ':contenders')
  local count = job.objectives and 0 or job.keep
  for _, ranked in ipairs(count and Trials.ranked(job, Stages.sampled(job).name, count) or {}) do
    Contenders.add(job, Store.trial(job, ranked.trial), ranked.scores[1])
  end
end

-- Return whether the trial was one.
function Contenders.remove(job, id) return call('HDEL', job.key .. ':contenders', id) == 1 end

local function list(job)
  local contenders = {}
  for id, entry in pairs(Store.hash(job.key .. ':contenders')) do
    local scores = Store.words(entry)
    local completion = table.remove(scores, 1)
    table.insert(contenders, {trial = tonumber(id), number = completion, scores = scores[1] and scores})
  end
  return contenders
end

-- Return enough completions to hold the best `count`, in any order; see Completion in policies/promotion.py.
function Contenders.for_top(job, count)
  return job.objectives and list(job) or Trials.ranked(job, Stages.sampled(job).name, count)
end

-- Any trial may be next best after those that are ruled out, and not only a contender.
local function not_ruled_out(job, count)
  local ruled_out = Trainings.ruled_out(job)
  if #ruled_out == 0 then return Contenders.for_top(job, count) end
  local candidates = {}
  for _, ranked in ipairs(Trials.ranked(job, Stages.sampled(job).name, job.objectives and 0 or count + #ruled_out)) do
    if not Store.contains(ruled_out, tostring(ranked.trial)) then
      local others = job.objectives and call('HGET', job.key .. ':trial:' .. ranked.trial, 'other_scores')
      ranked.scores = {ranked.scores[1], unpack(Store.words(others or nil))}
      table.insert(candidates, ranked)
    end
  end
  return candidates
end

-- Return the same as `for_top`, without the architectures that are ruled out, and without the baseline.
function Contenders.for_training(job, count)
  if not job.baseline_trial then return not_ruled_out(job, count) end
  local candidates = {}
  for _, candidate in ipairs(not_ruled_out(job, count + 1)) do
    if candidate.trial ~= tonumber(job.baseline_trial) then table.insert(candidates, candidate) end
  end
  return candidates
end

-- Return all that the retention policy needs, or nil if the job has no contenders.
function Contenders.retention(job)
  if not job.keep then return nil end
  local undecided = Rounds.undecided(job)
  for _, round in ipairs(job.baseline and undecided or {}) do round.size = round.size + 1 end
  return {keep = job.keep, contenders = list(job), undecided = undecided}
end

-- Return the same if a trial that has ended is a contender, and so may have pushed others out.
function Contenders.retention_after(job, trial)
  if trial.discarded or call('HEXISTS', job.key .. ':contenders', trial.id) == 0 then return nil end
  return Contenders.retention(job)
end

-- Return enough for a worker to see that its own trial is outranked, which spares most trials a second call.
function Contenders.retention_for_lease(job)
  local count = job.objectives and call('HLEN', job.key .. ':contenders') or tonumber(job.keep)
  return count and count <= MOST_IN_A_LEASE and {keep = job.keep, contenders = list(job)} or nil
end

return Contenders
