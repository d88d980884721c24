-- A confirmation trains a job's finalists again with new seeds. Each such train trial is a repeat.
-- After every change, the coordinator runs policies/finalists.py, and stores its ranking and its verdict here.

local Notices = require('lib.notices')
local Stages = require('lib.stages')
local Store = require('lib.store')
local Trainings = require('lib.trainings')
local Trials = require('lib.trials')
local Versions = require('lib.versions')

local call, num, set = Store.call, Store.num, Store.set

local Finalists = {}

-- Return the stored finalists, the best first; see Finalist in model/records.py.
function Finalists.stored(job) return cjson.decode(job.finalists or '[]') end

-- Whether a train trial of the current version has succeeded.
function Finalists.can_be_chosen(job)
  local best = Stages.promoted(job) and Trainings.ranked(job, 1)[1]
  return best ~= nil and Versions.is_current(job, Store.trial(job, best))
end

-- Return how many train trials each finalist is to have: as in the spec, or as a user has asked since.
function Finalists.seeds(job) return math.max(num(job.seeds), num(job.asked_seeds), 1) end

-- Whether a job that has nothing else to do must confirm its finalists before it ends.
function Finalists.are_unconfirmed(job)
  local seeds = Finalists.seeds(job)
  if seeds == 1 or (num(job.confirmed) >= seeds and not job.finalists_outdated) then return false end
  return Finalists.can_be_chosen(job)
end

function Finalists.begin(job, seeds)
  set(job, {confirming = seeds, confirmed = false, confirm_after = job.trials, confirm_seen = false})
  call('SADD', 'nasq:active', job.id)
end

-- Return a text that changes whenever a trial is created or ends.
function Finalists.stamp(job)
  return table.concat({job.confirming, job.confirm_after, job.trials, call('ZCARD', job.key .. ':open')}, ' ')
end

function Finalists.need_a_decision(job) return job.confirming ~= nil and job.confirm_seen ~= Finalists.stamp(job) end

local function trainings_of(job, parent, version)
  local trainings = {}
  for _, id in ipairs(Store.words((parent.children or '') .. ' ' .. (parent.repeats or ''))) do
    local trial = Store.part(job.key .. ':trial:' .. id, tonumber(id), {'state', 'version', 'replicate', 'metrics'})
    if Versions.of_trial(trial) == version then
      table.insert(trainings, {
        trial = trial.id, state = trial.state, replicate = num(trial.replicate),
        metrics = trial.state == 'succeeded' and trial.metrics or nil,
        is_earlier = trial.id <= num(job.confirm_after),
      })
    end
  end
  return trainings
end

local function candidates(job, ranked)
  local ids = {}
  if job.finalists and not job.finalists_outdated then
    for i, finalist in ipairs(Finalists.stored(job)) do ids[i] = finalist.search_trial end
    return ids
  end
  for _, id in ipairs(ranked) do
    local parent, replicate = unpack(call('HMGET', job.key .. ':trial:' .. id, 'parent', 'replicate'))
    if not replicate then table.insert(ids, tonumber(parent)) end
  end
  return ids
end

-- Return the finalists, or every trained architecture if they are yet to be chosen or are outdated. Each has its
-- train trials of the newest version that has a succeeded one; see Trained in policies/finalists.py.
function Finalists.trained(job)
  local ranked = Stages.promoted(job) and Trainings.ranked(job, 0) or {}
  local version = ranked[1] and Versions.of_trial(Store.trial(job, ranked[1]))
  local trained, seen = {}, {}
  for _, id in ipairs(candidates(job, ranked)) do
    if not seen[id] then
      seen[id] = true
      local parent = Store.part(job.key .. ':trial:' .. id, id, {'children', 'repeats', 'baseline'})
      local trainings = trainings_of(job, parent, version)
      if trainings[1] then
        table.insert(trained, {search_trial = id, baseline = parent.baseline ~= nil, trainings = trainings})
      end
    end
  end
  return trained
end

-- Store a decision, `{finalists, verdict, winner, repeats}`. The confirmation is over once nothing is left to run.
function Finalists.decide(job, decision)
  set(job, {
    finalists = decision.finalists, verdict = decision.verdict or false, winner = decision.winner,
    finalists_outdated = false,
  })
  for _, wanted in ipairs(decision.repeats) do
    Trainings.create_repeat(job, Store.trial(job, wanted.search_trial), wanted.replicate)
  end
  set(job, {confirm_seen = Finalists.stamp(job)})
  if Trials.count_active(job, Stages.promoted(job)) > 0 then return end
  set(job, {confirmed = job.confirming, confirming = false})
  if job.state ~= 'running' then Notices.add(job, 'confirmed', job.trials, {}) end
end

return Finalists
