-- Proposals wait in `ready`, so that a trial that ends releases the next at once. Each batch replaces the
-- last. On the job, `informed` is how many completions its sampler knew of, and `batches` counts them.

local function budget(job) return num(job.max_trial_count) + num(job.retries) end

local function ready_count(job) return call('LLEN', job.key .. ':ready') end

-- The size of the next batch, or 0 if the last will do.
local function proposals_wanted(job)
  if job.state ~= 'running' or job.exhausted then return 0 end
  local full = num(job.lookahead) + math.max(room_in(job, 'search'), 0)
  local size, ready = math.min(full, budget(job) - num(job.search_trials)), ready_count(job)
  local low = ready <= num(job.lookahead) / 2 and ready < size
  local news = num(job.completions) - num(job.informed)
  local outdated = job.learns and news >= math.max(num(job.completions) / 100, 1)
  return (low or outdated) and math.max(size, 0) or 0
end

local function is_taken(job, fingerprint) return call('HEXISTS', job.key .. ':seen', fingerprint) == 1 end

local function replace_proposals(job, batch)
  call('DEL', job.key .. ':ready')
  for _, proposal in ipairs(batch.proposals) do
    if not is_taken(job, proposal.fingerprint) then
      call('RPUSH', job.key .. ':ready', proposal.fingerprint .. ' ' .. proposal.params)
    end
  end
  set(job, {informed = batch.informed, exhausted = batch.exhausted and 1, batches = num(job.batches) + 1})
end

-- Its fingerprint and params. One that has been given by hand meanwhile is skipped.
local function next_proposal(job)
  for _ = 1, ready_count(job) do
    local fingerprint, params = string.match(call('LPOP', job.key .. ':ready'), '^(%x+) (.*)$')
    if not is_taken(job, fingerprint) then return fingerprint, params end
  end
end
