-- The train trials of each architecture, and the runners-up.
--
-- An architecture whose training has failed or is infeasible is ruled out of the top. That leaves a vacancy, which
-- the caller fills as it decides a round: it chooses the top, and the best of that with no training is promoted.

local Stages = require('lib.stages')
local Store = require('lib.store')
local Trials = require('lib.trials')
local Versions = require('lib.versions')

local call, num, set = Store.call, Store.num, Store.set

local MOST_UNSUCCESSFUL_IN_A_ROW = 5

local Trainings = {}

local function is_unsuccessful(trial) return trial.state == 'failed' or trial.state == 'infeasible' end

-- Return a sampled trial's latest train trial that was not dropped, or nil.
function Trainings.latest(job, parent)
  local id = string.match(parent.children or '', '%d+$')
  return id and Store.trial(job, id)
end

local function review(job, parent)
  local latest = Trainings.latest(job, parent)
  local is_out = latest and is_unsuccessful(latest) and Versions.is_current(job, latest) and not parent.baseline
  call(is_out and 'SADD' or 'SREM', job.key .. ':ruled_out', parent.id)
end

-- Create a train trial for `parent`. Without a round, it goes to the manual lane.
function Trainings.create(job, parent, round)
  for _, id in ipairs(Store.words(parent.children)) do
    call('ZREM', job.key .. ':resumable', id)
    call('ZREM', job.key .. ':retryable', id)
  end
  if parent.baseline then set(job, {unsuccessful_baseline = false}) end
  local trial = Trials.create_promoted(job, parent, round)
  set(parent, {children = parent.children and parent.children .. ' ' .. trial.id or tostring(trial.id), promoted = 1})
  review(job, parent)
  return trial
end

-- Create a train trial with the seed of `replicate`, in place of any earlier one. See lib/finalists.lua.
function Trainings.create_repeat(job, parent, replicate)
  for _, id in ipairs(Store.words(parent.repeats)) do
    if num(Store.trial(job, id).replicate) == replicate then call('ZREM', job.key .. ':resumable', id) end
  end
  local trial = Trials.create_promoted(job, parent)
  set(trial, {replicate = replicate, version = job[trial.stage .. '_version']})
  set(parent, {repeats = parent.repeats and parent.repeats .. ' ' .. trial.id or tostring(trial.id)})
end

-- Forget a train trial that was cancelled, so that its parent can be promoted again.
function Trainings.drop(job, trial)
  local parent, others = Store.trial(job, trial.parent), {}
  for _, id in ipairs(Store.words(parent.children)) do
    if tonumber(id) ~= trial.id then table.insert(others, id) end
  end
  set(parent, {children = #others > 0 and table.concat(others, ' ')})
  review(job, parent)
end

-- Whether a train trial has a result, or has failed, under an older version.
local function is_outdated(job, trial)
  return (trial.state == 'succeeded' or is_unsuccessful(trial)) and not Versions.is_current(job, trial)
end

-- Return a sampled trial's latest train trial, or nil if it has none or that is outdated.
function Trainings.current(job, parent)
  local latest = Trainings.latest(job, parent)
  if latest and not is_outdated(job, latest) then return latest end
end

-- Train the baseline, if it has no training of the current version. With `again`, one without success is replaced.
function Trainings.train_baseline(job, again)
  if not job.baseline_trial or not Stages.promoted(job) then return end
  local parent = Store.trial(job, job.baseline_trial)
  local trial = Trainings.current(job, parent)
  if not trial or (again and Trials.has_ended(trial) and trial.state ~= 'succeeded') then Trainings.create(job, parent) end
end

-- Train the best finalist again under a new version. Its seeds have shown more than the search's ranking does.
function Trainings.train_winner(job)
  local parent = job.winner and Stages.promoted(job) and Store.trial(job, Store.trial(job, job.winner).parent)
  if parent and not Trainings.current(job, parent) then Trainings.create(job, parent) end
end

-- Return the training that counts for the trial at a place of the top, or nil if it needs one. The leader is trained
-- again under a new version, and with several objectives so is the whole top.
function Trainings.of_top(job, parent, place)
  if place == 1 or job.objectives then return Trainings.current(job, parent) end
  return Trainings.latest(job, parent)
end

function Trainings.has_given_up(job) return num(job.unsuccessful_trainings) >= MOST_UNSUCCESSFUL_IN_A_ROW end

-- Return the ids of the sampled trials that have no place in the top.
function Trainings.ruled_out(job)
  return Trainings.has_given_up(job) and {} or call('SMEMBERS', job.key .. ':ruled_out')
end

local function note_drop(job, trial, score)
  local parent = Store.trial(job, trial.parent)
  local ranking = job.key .. ':ranking:' .. parent.stage
  local searched = num(call('ZSCORE', ranking, Trials.ranking_member(parent.id, parent.completion)))
  local share = (score - searched) / math.max(math.abs(searched), 1e-12)
  if share > num(Store.words(job.largest_drop)[2]) then set(job, {largest_drop = trial.id .. ' ' .. share}) end
end

-- The stored finalists were chosen without this training. Those of an older version no longer count at all.
local function outdate_finalists(job, trial)
  if not job.finalists then return end
  set(job, {finalists_outdated = 1})
  if Versions.of_trial(trial) > Versions.of_trial(Store.trial(job, job.winner)) then
    set(job, {finalists = false, finalists_outdated = false, verdict = false, winner = false, confirmed = false})
  end
end

-- Count a train trial that has ended. `score` is nil unless it has succeeded.
function Trainings.complete(job, trial, score)
  if trial.replicate then return end
  if score then outdate_finalists(job, trial) end
  if trial.baseline then return end -- it has no place in the top
  review(job, Store.trial(job, trial.parent))
  if score then
    set(job, {unsuccessful_trainings = false})
    return note_drop(job, trial, tonumber(score))
  end
  Store.add(job, 'unsuccessful_trainings', 1)
  if job.state == 'running' and not Trainings.has_given_up(job) then Store.add(job, 'vacancies', 1) end
end

-- Have a runner-up trained while a train trial that has diverged waits for another worker, which may be busy for days.
function Trainings.cover_for(job, trial)
  local key = job.key .. ':ruled_out'
  if trial.replicate or trial.baseline then return end
  if job.state ~= 'running' or call('SCARD', key) >= MOST_UNSUCCESSFUL_IN_A_ROW then return end
  if call('SADD', key, trial.parent) == 1 then Store.add(job, 'vacancies', 1) end
end

-- Promote the best of `top` that need a training, one for each vacancy. A job that has ended does so when it resumes.
function Trainings.fill_vacancies(job, top)
  local left = num(job.vacancies)
  set(job, {vacancies = false})
  if job.state ~= 'running' then return set(job, {review_at_end = 1}) end
  for place, id in ipairs(top) do
    local parent = Store.trial(job, id)
    if left > 0 and not Trainings.of_top(job, parent, place) then
      Trainings.create(job, parent)
      left = left - 1
    end
  end
end

-- Return the ids of the succeeded train trials, those of the newest version first, and then the best first.
function Trainings.ranked(job, count)
  local stage = Stages.promoted(job).name
  if Versions.of_stage(job, stage) == 1 then return Trials.best(job, stage, count) end
  local ids, places, versions = Trials.best(job, stage, 0), {}, {}
  for place, id in ipairs(ids) do
    places[id], versions[id] = place, tonumber(call('HGET', job.key .. ':trial:' .. id, 'version')) or 1
  end
  table.sort(ids, function(one, other)
    if versions[one] ~= versions[other] then return versions[one] > versions[other] end
    return places[one] < places[other]
  end)
  while count > 0 and #ids > count do table.remove(ids) end
  return ids
end

return Trainings
