-- The commands with which a coordinator keeps a job within its deadline and its GPU hours.
-- policies/budget.py makes the plan.

local Contenders = require('lib.contenders')
local Finalists = require('lib.finalists')
local Tallies = require('lib.tallies')
local Jobs = require('lib.jobs')
local Proposals = require('lib.proposals')
local Rounds = require('lib.rounds')
local Stages = require('lib.stages')
local Store = require('lib.store')
local Suspensions = require('lib.suspensions')
local Trainings = require('lib.trainings')
local Trials = require('lib.trials')
local Usage = require('lib.usage')
local Versions = require('lib.versions')

local call, num, set = Store.call, Store.num, Store.set

local LATEST = 50
local FIELDS = {
  'stage', 'state', 'attempts', 'seconds', 'seconds_before', 'attempt_at', 'round', 'parent', 'children', 'version',
  'by_hand', 'suspending', 'outlook', 'baseline', 'replicate',
}

local Budget = {}

local function read_trial(job, id) return Store.part(job.key .. ':trial:' .. id, tonumber(id), FIELDS) end

-- Return how long a trial has run since it last started over.
local function seconds_of(trial) return Usage.seconds(trial) - num(trial.seconds_before) end

local function add_trainings(facts, job, stage)
  facts.candidates = Contenders.for_training(job, stage.parallel)
  for i, candidate in ipairs(facts.candidates) do
    local leader = read_trial(job, candidate.trial)
    local training = Trainings.of_top(job, leader, i)
    -- In a running job, only a user's cancel leaves a trial among its parent's trainings. That one is not wanted.
    local state = training and (training.state == 'cancelled' and 'failed' or training.state)
    facts.leaders[i] = {id = leader.id, seconds = seconds_of(leader), train_state = state}
  end
  local ids = Trials.best(job, stage.name, 0)
  table.sort(ids)
  for i = math.max(#ids - LATEST, 0) + 1, #ids do
    local trial = read_trial(job, ids[i])
    if Versions.is_current(job, trial) and not trial.baseline then
      table.insert(facts.trainings, {seconds_of(read_trial(job, trial.parent)), seconds_of(trial)})
    end
  end
  local of_baseline = job.baseline_trial and Trainings.current(job, read_trial(job, job.baseline_trial))
  if of_baseline and of_baseline.state == 'succeeded' then facts.baseline_seconds = seconds_of(of_baseline) end
  facts.has_baseline = job.baseline ~= nil and not job.unsuccessful_baseline
  facts.seeds, facts.is_confirming, facts.repeats_done = Finalists.seeds(job), job.confirming ~= nil, 0
  for _, finalist in ipairs(job.confirming and Finalists.stored(job) or {}) do
    facts.repeats_done = facts.repeats_done + #finalist.trials - 1
  end
end

-- Input: job    Output: see BudgetFacts in commands/budget.py. It takes longer with the trials that have not ended.
function Budget.facts(job)
  local usage = Usage.of_job(job)
  local facts = {
    revision = job.revision, started_at = job.started_at, seconds_elapsed = math.max(Store.now - job.started_at, 0) / 1000,
    is_running = job.state == 'running', is_paused = job.paused ~= nil, has_spared = job.spared ~= nil,
    seconds_left = job.deadline and (job.deadline - Store.now) / 1000, gpu_hours = usage.gpu_hours, gpus_held = usage.gpus,
    sampling_stopped = job.stopped_for ~= nil, completions = num(job.completions),
    has_more_to_try = Jobs.has_more_to_try(job), is_kept_open = job.kept_open ~= nil, was_restarted = job.restarted ~= nil,
    open_trials = {}, candidates = {}, leaders = {}, search_seconds = {}, trainings = {}, blamed = {},
    stops_by_model = job.most_suspended ~= nil, full_search_seconds = {},
  }
  for _, stage in ipairs(Stages.all(job)) do facts.blamed[stage.name] = Tallies.blamed(job, stage.name) end
  local measuring = job.stopped_for and 0 or num(job.measuring)
  if job.exhausted then
    facts.trials_left = math.min(Proposals.left_over(job), Proposals.remaining(job)) + measuring
  elseif not job.uncounted then
    facts.trials_left = Proposals.remaining(job) + measuring
  end
  for i, id in ipairs(Store.members(job.key .. ':open')) do
    local trial = read_trial(job, id)
    local outlook = trial.outlook and Versions.is_current(job, trial) and cjson.decode(trial.outlook) or {}
    facts.open_trials[i] = {
      id = trial.id, stage = trial.stage, running = trial.state == 'running', started = trial.attempts ~= nil,
      seconds = Versions.is_current(job, trial) and seconds_of(trial) or 0, round = trial.round, parent = trial.parent,
      by_hand = trial.by_hand ~= nil, suspended = trial.suspending ~= nil,
      predicted_score = outlook.score, predicted_seconds = outlook.seconds,
      baseline = trial.baseline ~= nil, is_repeat = trial.replicate ~= nil,
    }
    local first = trial.replicate and Trainings.latest(job, read_trial(job, trial.parent))
    if first then facts.open_trials[i].predicted_seconds = seconds_of(first) end
  end
  for _, id in ipairs(call('LRANGE', job.key .. ':completed', -LATEST, -1)) do
    local trial = read_trial(job, id)
    if Versions.is_current(job, trial) then table.insert(facts.search_seconds, seconds_of(trial)) end
  end
  for _, id in ipairs(job.most_suspended and Trials.best(job, Stages.sampled(job).name, LATEST) or {}) do
    local trial = read_trial(job, id)
    if Versions.is_current(job, trial) then table.insert(facts.full_search_seconds, seconds_of(trial)) end
  end
  if Stages.promoted(job) then add_trainings(facts, job, Stages.promoted(job)) end
  return facts
end

local function stop_at_limit(job, budget)
  local reason = 'the job reached its ' .. budget
  if job.state == 'running' then
    Jobs.conclude(job, reason)
    Jobs.cancel_trials(job, reason)
  else
    Jobs.cancel_spared(job, reason)
  end
end

local function carry_out(job, plan)
  if plan.stop_sampling and not job.stopped_for then
    set(job, {stopped_for = plan.stop_sampling})
    Suspensions.note_change(job)
    Jobs.cancel_trials(job, "the search stopped for the job's " .. plan.stop_sampling, function(trial)
      local source = Stages.of(job, trial).source
      return source == 'proposal' or (source == 'sampler' and not trial.attempts)
    end)
  end
  if plan.restart_sampling and job.stopped_for then
    set(job, {restarted = 1})
    Jobs.restart_search(job)
  end
  if plan.keep_open ~= nil and job.stopped_for then set(job, {kept_open = plan.keep_open and 1}) end
  for _, unwanted in ipairs(plan.supersede) do
    local trial = Store.trial(job, unwanted.trial)
    if trial and Rounds.may_supersede(trial) then Jobs.drop_trial(job, trial, unwanted.reason) end
  end
  for _, unwanted in ipairs(plan.cancel) do
    local trial = Store.trial(job, unwanted.trial)
    if trial and not Trials.has_ended(trial) then Jobs.drop_trial(job, trial, unwanted.reason) end
  end
  for _, id in ipairs(plan.train_now) do
    local parent = Store.trial(job, id)
    if parent and parent.state == 'succeeded' and not Trainings.current(job, parent) then Trainings.create(job, parent) end
  end
end

-- Carry out a plan, unless the job has been resumed or updated since it was made.
-- Input: job, started_at, revision; and the fields of Plan in policies/budget_facts.py
function Budget.apply(job, args)
  if num(job.started_at) ~= args.started_at or num(job.revision) ~= args.revision then return end
  if args.limit_reached then
    stop_at_limit(job, args.limit_reached)
  elseif job.state == 'running' then
    carry_out(job, args)
  end
  Jobs.settle(job)
end

-- Store how long the budgets let the search go on, for the stopping policy.
-- Input: job, revision, in_ms
function Budget.limit_search(job, args)
  if num(job.revision) == args.revision then set(job, {search_ends_at = Store.now + args.in_ms}) end
end

-- Store when a running job is expected to end.
-- Input: job; in_ms, unless that is not known
function Budget.expect_end(job, args)
  if job.state == 'running' and not job.paused then set(job, {eta = args.in_ms and Store.now + args.in_ms or false}) end
end

return Budget
