-- Proposals wait in the ledger, so that a trial that ends releases the next at once. Each batch replaces the last.

local Stages = require('lib.stages')
local Store = require('lib.store')
local Trials = require('lib.trials')

local call, num = Store.call, Store.num

local Proposals = {}

-- Return how many sampled trials the job may have in all.
function Proposals.budget(job) return num(job.max_trial_count) + num(job.retries) end

-- Return how much of the budget is neither spent nor set aside for a measure trial.
function Proposals.unspent(job) return Proposals.budget(job) - num(job.search_trials) - num(job.measuring) end

-- Give back the place in the budget of a measure trial whose architecture gets no sampled trial.
function Proposals.give_back(job, trial)
  Store.add(job, 'measuring', -1)
  if trial.on_top then Store.add(job, 'retries', -1) end
end

local function measure_trials_left(job) return num(job.measure_limit) - num(job.measure_trials) end

-- Whether the job has measured as many architectures as it may.
function Proposals.measure_limit_reached(job) return job.measure_limit ~= nil and measure_trials_left(job) <= 0 end

local function left_by_counts(job)
  return math.min(Proposals.unspent(job), job.measure_limit and measure_trials_left(job) or math.huge)
end

-- Return how many more proposals may become trials. It rises again when a measure trial rejects its architecture.
function Proposals.remaining(job)
  if job.stopped_for then return 0 end
  return left_by_counts(job)
end

-- Return how many results the job has for its sampler, and the key of the list of their trials.
function Proposals.results(job)
  return num(job.completions) + num(job.measurements), job.key .. (job.measure_limit and ':results' or ':completed')
end

function Proposals.count(job) return call('LLEN', job.key .. ':ready') end

-- Whether more proposals could become trials if the search were not stopped for a budget.
function Proposals.would_be_left(job)
  return left_by_counts(job) > 0 and not (job.exhausted and Proposals.count(job) == 0)
end

-- Whether no more proposals can become trials, unless a measure trial rejects its architecture.
function Proposals.are_spent(job) return job.stopped_for ~= nil or not Proposals.would_be_left(job) end

-- Return how many proposals could become trials now. Only a few are measured ahead of the sampled trials that run.
function Proposals.room(job)
  local sampled, measuring = Stages.sampled(job), Stages.measuring(job)
  if not measuring then return math.max(Trials.room(job, sampled.name), 0) end
  local wanted = sampled.parallel + num(job.measured_ahead) - Trials.count_active(job, sampled) + num(job.deferred)
  return math.max(math.min(wanted, measuring.parallel) - Trials.count_active(job, measuring), 0)
end

-- Return how many trials that give the sampler a result are queued or running, and not suspended.
function Proposals.open_trials(job)
  local measuring = Stages.measuring(job)
  return Trials.count_active(job, Stages.sampled(job)) + (measuring and Trials.count_active(job, measuring) or 0)
end

-- Whether the sampler must propose again: the batch runs low, or results have come that it did not know.
function Proposals.are_wanted(job)
  local remaining, lookahead = Proposals.remaining(job), num(job.lookahead)
  if job.state ~= 'running' or job.exhausted or remaining <= 0 then return false end
  if lookahead == 0 and Proposals.room(job) == 0 then return false end
  local ready, results = Proposals.count(job), Proposals.results(job)
  if job.sampler_waits and results == num(job.informed) and Proposals.open_trials(job) > num(job.deferred) then
    return false
  end
  if ready <= lookahead / 2 and ready < remaining then return true end
  return job.learns ~= nil and results - num(job.informed) >= math.max(results / 100, 1)
end

local function is_taken(job, fingerprint) return call('HEXISTS', job.key .. ':seen', fingerprint) == 1 end

function Proposals.replace(job, batch)
  call('DEL', job.key .. ':ready')
  for _, proposal in ipairs(batch.proposals) do
    if not is_taken(job, proposal.fingerprint) then
      call('RPUSH', job.key .. ':ready', proposal.fingerprint .. ' ' .. proposal.params)
    end
  end
  Store.set(job, {
    informed = batch.informed, exhausted = batch.exhausted and 1, sampler_waits = batch.waits and 1,
    batches = num(job.batches) + 1,
  })
end

-- Remove the next proposal, and return its fingerprint and params. One that a user has enqueued meanwhile is skipped.
function Proposals.take(job)
  for _ = 1, Proposals.count(job) do
    local fingerprint, params = string.match(call('LPOP', job.key .. ':ready'), '^(%x+) (.*)$')
    if not is_taken(job, fingerprint) then return fingerprint, params end
  end
end

return Proposals
