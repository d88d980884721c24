-- The commands with which a coordinator keeps a job within its deadline and its GPU hours.
-- policies/budget.py makes the plan.

local Contenders = require('lib.contenders')
local Histories = require('lib.histories')
local Jobs = require('lib.jobs')
local Proposals = require('lib.proposals')
local Stages = require('lib.stages')
local Store = require('lib.store')
local Trials = require('lib.trials')
local Usage = require('lib.usage')

local call, num, set = Store.call, Store.num, Store.set

local LATEST = 50
local OPEN_TRIAL_FIELDS = {'stage', 'state', 'attempts', 'seconds', 'attempt_at', 'round', 'parent'}

local Budget = {}

local function seconds_of(job, id) return num(call('HGET', job.key .. ':trial:' .. id, 'seconds')) end

local function add_trainings(facts, job, stage)
  facts.candidates = Contenders.for_top(job, stage.parallel)
  for i, candidate in ipairs(facts.candidates) do
    local id = candidate.trial
    local leader = Store.part(job.key .. ':trial:' .. id, id, {'child', 'seconds'})
    local state = leader.child and call('HGET', job.key .. ':trial:' .. leader.child, 'state')
    -- In a running job, only a user's cancel leaves a trial as its parent's child. That training is not wanted.
    facts.leaders[i] = {id = id, seconds = num(leader.seconds), train_state = state == 'cancelled' and 'failed' or state}
  end
  local ids = Trials.best(job, stage.name, 0)
  table.sort(ids)
  for i = math.max(#ids - LATEST, 0) + 1, #ids do
    local parent = call('HGET', job.key .. ':trial:' .. ids[i], 'parent')
    table.insert(facts.trainings, {seconds_of(job, parent), seconds_of(job, ids[i])})
  end
end

-- Input: job    Output: see BudgetFacts in messages.py. It takes longer with the trials that have not ended.
function Budget.facts(job)
  local usage = Usage.of_job(job)
  local facts = {
    revision = job.revision, started_at = job.started_at, seconds_elapsed = (Store.now - job.started_at) / 1000,
    is_running = job.state == 'running', is_paused = job.paused ~= nil, has_spared = job.spared ~= nil,
    seconds_left = job.deadline and (job.deadline - Store.now) / 1000, gpu_hours = usage.gpu_hours, gpus_held = usage.gpus,
    sampling_stopped = job.stopped_for ~= nil, completions = num(job.completions),
    open_trials = {}, candidates = {}, leaders = {}, search_seconds = {}, trainings = {}, blamed = {},
  }
  for _, stage in ipairs(Stages.all(job)) do facts.blamed[stage.name] = Histories.blamed(job, stage.name) end
  local measuring = job.stopped_for and 0 or num(job.measuring)
  if job.exhausted then
    facts.trials_left = math.min(Proposals.count(job), Proposals.remaining(job)) + measuring
  elseif not job.uncounted then
    facts.trials_left = Proposals.remaining(job) + measuring
  end
  for i, id in ipairs(Store.members(job.key .. ':open')) do
    local trial = Store.part(job.key .. ':trial:' .. id, tonumber(id), OPEN_TRIAL_FIELDS)
    facts.open_trials[i] = {
      id = trial.id, stage = trial.stage, running = trial.state == 'running', started = trial.attempts ~= nil,
      seconds = Usage.seconds(trial), round = trial.round, parent = trial.parent,
    }
  end
  for i, id in ipairs(call('LRANGE', job.key .. ':completed', -LATEST, -1)) do
    facts.search_seconds[i] = seconds_of(job, id)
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
    Jobs.cancel_trials(job, "the search stopped for the job's " .. plan.stop_sampling, function(trial)
      local source = Stages.of(job, trial).source
      return source == 'proposal' or (source == 'sampler' and not trial.attempts)
    end)
  end
  for _, unwanted in ipairs(plan.cancel) do
    local trial = Store.trial(job, unwanted.trial)
    if trial and not Trials.has_ended(trial) then Jobs.drop_trial(job, trial, unwanted.reason) end
  end
  for _, id in ipairs(plan.train_now) do
    local parent = Store.trial(job, id)
    if parent and parent.state == 'succeeded' and not parent.child then Trials.create_child(job, parent) end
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

-- Store when a running job is expected to end.
-- Input: job; in_ms, unless that is not known
function Budget.expect_end(job, args)
  if job.state == 'running' and not job.paused then set(job, {eta = args.in_ms and Store.now + args.in_ms or false}) end
end

return Budget
