-- What follows from a change: counting a completion, starting more trials, ending the job.

local function needs_advancing(job)
  local round = job.state == 'running' and current_round(job)
  if round and round.state == 'waiting' then return true end
  return proposals_wanted(job) > 0
end

local function end_job(job, state, reason) set(job, {state = state, reason = reason or false, ended_at = now}) end

-- Cancel what is unfinished. With `spare_training`, train trials that already run may finish.
local function stop_trials(job, reason, spare_training)
  local cancelled = {}
  for _, id in ipairs(members_of(job.key .. ':open')) do
    local trial = get_trial(job, id)
    if not (spare_training and trial.stage == 'train' and trial.state == 'running') then
      if trial.state == 'running' then note_interruption(trial, reason) end
      end_trial(job, trial, 'cancelled', reason)
      call('ZADD', job.key .. ':resumable', id, id)
      table.insert(cancelled, trial)
    end
  end
  for _, number in ipairs(members_of(job.key .. ':rounds')) do
    local round = get_round(job, number)
    if #unended_trials(job, round) == 0 then move_round(job, round, 'cancelled') end
  end
  for _, trial in ipairs(cancelled) do answer_header(job, trial) end
end

local function with_example(job, reason, stage)
  local id = job['last_unsuccessful_' .. stage]
  return id and reason .. '; trial ' .. id .. ': ' .. get_trial(job, id).reason or reason
end

local function too_many_failures(job)
  local failures = num(job.failures)
  if failures >= num(job.failure_limit) then
    return failures .. (failures == 1 and ' search trial' or ' search trials') .. ' failed, which is the limit'
  end
  local only_failures = num(job['search:failed']) == num(job.completions)
  if job.fail_fast and only_failures and failures >= 5 then return 'the first 5 search trials all failed' end
end

-- End a trial with its result, and count it. `score` is its value, negated when higher is better.
local function complete(job, trial, state, reason, score)
  end_trial(job, trial, state, reason)
  make_way(job, trial, state == 'succeeded' and score or nil)
  local search = trial.stage == 'search'
  if search then set(trial, {completion = add(job, 'completions', 1)}) end
  if state == 'succeeded' then
    local member = string.format('%012d:%d', trial.completion or trial.id, trial.id)
    call('ZADD', job.key .. ':ranking:' .. trial.stage, score, member)
  elseif state == 'failed' or num(job[trial.stage .. ':failed']) == 0 then
    set(job, {['last_unsuccessful_' .. trial.stage] = trial.id})
  end
  if state == 'failed' then call('ZADD', job.key .. ':retryable', trial.id, trial.id) end
  if not search then return end
  call('RPUSH', job.key .. ':completed', trial.id)
  end_climb(job, trial)
  if job.skip_superseded then skip_if_superseded(job, ranked(job, 'search', job.top, job.top)[1]) end
  if job.frequency and job.completions % job.frequency == 0 then open_round(job) end
  if state == 'failed' then
    add(job, 'failures', 1)
    local cause = too_many_failures(job)
    if cause then
      end_job(job, 'failed', with_example(job, cause, 'search'))
      stop_trials(job, 'the job failed', true)
    end
  end
end

local function start_search_trials(job)
  release_held(job, 'search')
  for _ = 1, math.min(room_in(job, 'search'), budget(job) - num(job.search_trials)) do
    local fingerprint, params = next_proposal(job)
    if not fingerprint then break end
    new_search_trial(job, fingerprint, params)
  end
  release_held(job, 'search')
end

local function search_is_over(job)
  if num(job['search:queued']) + num(job['search:running']) > 0 then return false end
  return num(job.search_trials) >= budget(job) or (job.exhausted and ready_count(job) == 0)
end

local function is_idle(job) return call('EXISTS', job.key .. ':open', job.key .. ':rounds') == 0 end

local function is_active(job) return call('SISMEMBER', 'nasq:active', job.id) == 1 end

local function conclude(job)
  if num(job['search:succeeded']) == 0 then
    end_job(job, 'failed', with_example(job, 'no search trial succeeded', 'search'))
  elseif job.frequency and num(job['train:succeeded']) == 0 then
    end_job(job, 'failed', with_example(job, 'no train trial succeeded', 'train'))
  else
    end_job(job, 'succeeded', num(job.search_trials) < budget(job) and 'every architecture of the space was tried')
  end
end

-- Every transition ends here.
local function settle(job)
  release_held(job, 'manual')
  if job.state == 'running' then
    start_search_trials(job)
    if search_is_over(job) then
      if job.frequency and num(job.completions) > num(job.last_round_after) then open_round(job) end
      if is_idle(job) then conclude(job) end
    end
    if needs_advancing(job) then outbox.advance = {job = job.id, fleet = job.fleet} end
  end
  if job.state ~= 'running' and is_idle(job) and call('EXISTS', job.key .. ':leases') == 0 then
    call('SREM', 'nasq:active', job.id)
  end
end

-- An attempt ended without a result. `lost` says that its worker is to blame, and why.
local function run_again(job, trial, lost)
  if lost and add(trial, 'lost', 1) >= num(job[trial.stage .. '_max_attempts']) then
    complete(job, trial, 'failed', 'no attempts left (max_attempts is ' .. trial.lost .. '): ' .. lost)
  else
    note_interruption(trial, lost or 'its worker was stopped')
    move(job, trial, 'queued', {queue = job[trial.stage .. '_queue'], reason = false})
    if trial.lane or live_chord(job, trial) then deliver(job, trial) else set(trial, {gate = 'round'}) end
  end
end

-- The last process of an attempt is gone. `chord` is the one whose header the caller will answer.
local function end_attempt(job, trial, outcome, chord)
  release_lease(job, trial)
  if trial.state ~= 'running' then
    send_again(job, trial) -- if it was cancelled and resumed, it could not start while this lease stood
  else
    if trial.halted and outcome.state ~= 'succeeded' and outcome.state ~= 'infeasible' then
      complete(job, trial, 'stopped', trial.halted)
    elseif outcome.state == 'queued' or outcome.state == 'dismissed' or outcome.state == 'stopped' then
      run_again(job, trial, outcome.reason)
    else
      complete(job, trial, outcome.state, outcome.reason, outcome.score)
    end
    if has_ended(trial) and chord ~= trial.chord then answer_header(job, trial) end
  end
  settle(job)
end
