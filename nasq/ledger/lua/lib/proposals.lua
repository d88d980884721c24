-- Proposals wait in the ledger, so that a trial that ends releases the next at once. Each batch replaces the last.
-- A stopping policy's batch also names the suspended trials to continue.

local Stages = require('lib.stages')
local Store = require('lib.store')
local Suspensions = require('lib.suspensions')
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

-- Return how many proposals are left once the sampler is exhausted. A stopping policy says so only when none are.
function Proposals.left_over(job) return job.most_suspended and 0 or Proposals.count(job) end

-- Whether more proposals could become trials if the search were not stopped for a budget.
function Proposals.would_be_left(job)
  return left_by_counts(job) > 0 and not (job.exhausted and Proposals.left_over(job) == 0)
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

-- Whether the stopping policy must decide again: it has not seen every change, or its search stands still.
local function is_decision_wanted(job)
  if job.state ~= 'running' then return false end
  if num(job.changes) > num(job.decided_changes) then return true end
  if job.paused or Proposals.open_trials(job) > num(job.deferred) then return false end
  return num(job.suspended) > 0 or not Proposals.are_spent(job)
end

-- Whether the sampler must propose again: the batch runs low, or results have come that it did not know.
function Proposals.are_wanted(job)
  if job.most_suspended then return is_decision_wanted(job) end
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
    if proposal.trial then
      call('RPUSH', job.key .. ':ready', proposal.trial)
    elseif not is_taken(job, proposal.fingerprint) then
      call('RPUSH', job.key .. ':ready', proposal.fingerprint .. ' ' .. proposal.params)
    end
  end
  Store.set(job, {
    informed = batch.informed, exhausted = batch.exhausted and 1, sampler_waits = batch.waits and 1,
    batches = num(job.batches) + 1,
  })
end

-- Count a batch that was drawn at random, because the sampler or the stopping policy has raised an error.
function Proposals.note_error(job, text)
  Store.set(job, {sampler_errors = num(job.sampler_errors) + 1, sampler_error = text})
end

-- Make a proposal a trial, unless a user has enqueued its architecture meanwhile. Returns whether it did.
local function start_proposal(job, entry)
  local fingerprint, params = string.match(entry, '^(%x+) (.*)$')
  if is_taken(job, fingerprint) then return false end
  Trials.create_first(job, fingerprint, params)
  return true
end

local function start_proposals(job)
  local count = math.min(Proposals.room(job), Proposals.remaining(job))
  while count > 0 and Proposals.count(job) > 0 do
    if start_proposal(job, call('LPOP', job.key .. ':ready')) then count = count - 1 end
  end
end

-- Start an entry of a stopping policy's batch if it is usable now. Returns whether it is of no more use.
local function use_entry(job, entry)
  if not tonumber(entry) then
    if Proposals.room(job) == 0 or Proposals.remaining(job) <= 0 then return false end
    start_proposal(job, entry)
    return true
  end
  local trial = Store.trial(job, entry)
  if not trial then return true end
  if not Suspensions.is_suspended(trial) then return not (trial.state == 'running' and trial.suspending) end
  Suspensions.continue(job, trial)
  return true
end

-- A trial that is still stopping keeps its place in the batch. So does a proposal that cannot be measured yet.
local function start_entries(job)
  local key, lane = job.key .. ':ready', Stages.sampled(job).name
  local function has_room() return Trials.room(job, lane) > 0 or Proposals.room(job) > 0 end
  local has_used = false
  for _, entry in ipairs(has_room() and call('LRANGE', key, 0, -1) or {}) do
    if use_entry(job, entry) then
      has_used = true
      call('LREM', key, 1, entry)
      Trials.release(job, lane)
      if not has_room() then break end
    end
  end
  local lookahead = num(job.lookahead)
  if has_used and Proposals.count(job) <= lookahead / 2 and (lookahead > 0 or has_room()) then
    Suspensions.note_change(job)
  end
end

-- Give whatever room there is to the first of the batch.
function Proposals.start(job)
  if job.most_suspended then start_entries(job) else start_proposals(job) end
end

return Proposals
