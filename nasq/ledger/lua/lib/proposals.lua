-- Proposals wait in the ledger, so that a trial that ends releases the next at once. Each batch replaces the last.

local Stages = require('lib.stages')
local Store = require('lib.store')
local Trials = require('lib.trials')

local call, num = Store.call, Store.num

local Proposals = {}

-- Return how many sampled trials the job may have in all.
function Proposals.budget(job) return num(job.max_trial_count) + num(job.retries) end

-- Return how many more sampled trials the job may create.
function Proposals.remaining(job) return job.stopped_for and 0 or Proposals.budget(job) - num(job.search_trials) end

function Proposals.count(job) return call('LLEN', job.key .. ':ready') end

-- Whether the job will create no more sampled trials.
function Proposals.are_spent(job) return Proposals.remaining(job) <= 0 or (job.exhausted and Proposals.count(job) == 0) end

-- Return how many sampled trials could start now.
function Proposals.room(job) return math.max(Trials.room(job, Stages.sampled(job).name), 0) end

-- Whether the sampler must propose again: the batch runs low, or results have come that it did not know.
function Proposals.are_wanted(job)
  local remaining, lookahead = Proposals.remaining(job), num(job.lookahead)
  if job.state ~= 'running' or job.exhausted or remaining <= 0 then return false end
  if lookahead == 0 and Proposals.room(job) == 0 then return false end
  local ready, unknown = Proposals.count(job), num(job.completions) - num(job.informed)
  if ready <= lookahead / 2 and ready < remaining then return true end
  return job.learns ~= nil and unknown >= math.max(num(job.completions) / 100, 1)
end

local function is_taken(job, fingerprint) return call('HEXISTS', job.key .. ':seen', fingerprint) == 1 end

function Proposals.replace(job, batch)
  call('DEL', job.key .. ':ready')
  for _, proposal in ipairs(batch.proposals) do
    if not is_taken(job, proposal.fingerprint) then
      call('RPUSH', job.key .. ':ready', proposal.fingerprint .. ' ' .. proposal.params)
    end
  end
  Store.set(job, {informed = batch.informed, exhausted = batch.exhausted and 1, batches = num(job.batches) + 1})
end

-- Remove the next proposal, and return its fingerprint and params. One that a user has enqueued meanwhile is skipped.
function Proposals.take(job)
  for _ = 1, Proposals.count(job) do
    local fingerprint, params = string.match(call('LPOP', job.key .. ':ready'), '^(%x+) (.*)$')
    if not is_taken(job, fingerprint) then return fingerprint, params end
  end
end

return Proposals
