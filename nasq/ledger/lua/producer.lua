-- What a client does to a job.

local function drop_code(job)
  local key = 'nasq:code:' .. job.code
  call('SREM', key .. ':jobs', job.id)
  if call('EXISTS', key .. ':jobs') == 0 then call('UNLINK', key) end
end

local function configure(job, args, bundle)
  call('SET', job.key .. ':spec', args.spec)
  set(job, args.limits)
  add(job, 'revision', 1)
  if args.code and args.code ~= job.code then
    if job.code then drop_code(job) end
    call('SET', 'nasq:code:' .. args.code, bundle, 'NX')
    call('SADD', 'nasq:code:' .. args.code .. ':jobs', job.id)
    set(job, {code = args.code})
  end
end

local function start(job, fleet)
  set(job, {
    state = 'running', fleet = fleet, reason = false, ended_at = false, failures = false,
    deadline = job.timeout and now + job.timeout * 1000 or false,
  })
  call('SADD', 'nasq:active', job.id)
end

local function release_leases(job)
  for _, id in ipairs(members_of(job.key .. ':leases')) do release_lease(job, get_trial(job, id)) end
end

function ops.create(job, args, bundle)
  if job then return end
  job = {key = 'nasq:job:' .. args.job, id = args.job}
  set(job, {created_at = now})
  call('ZADD', 'nasq:jobs', now, job.id)
  configure(job, args, bundle)
  start(job, args.fleet)
  for _, first in ipairs(args.first) do new_search_trial(job, first.fingerprint, first.params, true) end
  if args.earlier then call('SET', job.key .. ':earlier', args.earlier) end
  replace_proposals(job, args)
  settle(job)
end

-- Take back the turn of a sampled trial that has not started, for one that was given by hand.
local function make_room(job)
  local last
  for _, id in ipairs(call('SMEMBERS', job.key .. ':released:search')) do
    local trial = get_trial(job, id)
    if not trial.by_hand and not trial.attempts and (not last or trial.id > last.id) then last = trial end
  end
  if last then hold(job, last) end
end

function ops.enqueue(job, args)
  local known = tonumber(call('HGET', job.key .. ':seen', args.fingerprint))
  if known then return {trial = known} end
  if num(job.search_trials) >= budget(job) then
    return refuse('has no budget left: all ' .. budget(job) .. ' search trials are taken')
  end
  if job.state ~= 'running' then return refuse('has ended; resume it first') end
  if room_in(job, 'search') <= 0 then make_room(job) end
  local trial = new_search_trial(job, args.fingerprint, args.params, true)
  settle(job)
  return {trial = trial.id}
end

function ops.promote(job, args)
  local source = get_trial(job, args.trial)
  if not job.frequency then return refuse('has no train stage') end
  if not source then return refuse('has no trial ' .. args.trial) end
  if source.stage ~= 'search' or source.state ~= 'succeeded' then
    return refuse('can promote only a succeeded search trial, and trial ' .. source.id .. ' is a '
      .. source.state .. ' ' .. source.stage .. ' trial')
  end
  local trial = source.train_trial and get_trial(job, source.train_trial)
  if not trial or trial.state == 'failed' or trial.state == 'cancelled' then
    if not is_active(job) then set(job, {fleet = args.fleet}) end
    trial = new_train_trial(job, source)
    settle(job)
  end
  set(trial, {by_hand = 1})
  return {trial = trial.id}
end

-- With `workers_gone`, nobody is left to give the leases back.
function ops.cancel(job, args)
  if job.state == 'running' then end_job(job, 'cancelled', args.reason) end
  stop_trials(job, 'the job was cancelled')
  if args.workers_gone then release_leases(job) end
  settle(job)
end

local function retry_failed(job)
  for _, id in ipairs(members_of(job.key .. ':retryable')) do
    local failed = get_trial(job, id)
    if failed.stage == 'search' then
      add(job, 'retries', 1)
      new_search_trial(job, failed.fingerprint, failed.params, true)
    else
      new_train_trial(job, get_trial(job, failed.search_trial))
    end
  end
  call('DEL', job.key .. ':retryable')
end

-- Trials that wait must follow limits and job blocks that have changed under them.
local function apply_update(job)
  local top = {}
  for _, id in ipairs(job.skip_superseded and ranked(job, 'search', 0, job.top - 1) or {}) do top[id] = true end
  for _, id in ipairs(members_of(job.key .. ':open')) do
    local trial = get_trial(job, id)
    if trial.state == 'queued' then
      disband(job, trial)
      set(trial, {queue = job[trial.stage .. '_queue']})
      if job.skip_superseded and trial.round and not top[num(trial.search_trial)] then
        skip_if_superseded(job, trial.search_trial)
      end
      send_again(job, trial)
    end
  end
end

function ops.resume(job, args, bundle)
  if job.fleet ~= args.fleet and is_active(job) then
    return refuse('is at work in another embedded fleet; wait for it to end, or cancel it')
  end
  if job.state == 'running' then
    if args.spec or args.retry_failed then return refuse('is still running; cancel it first, or let it end') end
    return
  end
  if args.spec then
    local taken = num(job.search_trials) - num(job.retries)
    if args.limits.max_trial_count < taken then
      return refuse('already has ' .. taken .. ' search trials, so max_trial_count cannot be '
        .. args.limits.max_trial_count)
    end
    configure(job, args, bundle)
    if args.code then clear_rungs(job) end -- after an update, steps may mean something else
  end
  start(job, args.fleet)
  for _, id in ipairs(members_of(job.key .. ':resumable')) do
    local trial = get_trial(job, id)
    set(trial, {lost = false})
    queue_trial(job, trial)
    if trial.round then move_round(job, get_round(job, trial.round), 'waiting') end
  end
  call('DEL', job.key .. ':resumable')
  for number = 1, num(job.rounds) do
    local round = get_round(job, number)
    if round.state == 'cancelled' then move_round(job, round, 'waiting') end
  end
  if args.spec then apply_update(job) end
  if args.retry_failed then retry_failed(job) end
  settle(job)
end

function ops.delete(job, args)
  if job.state == 'running' or not is_idle(job) then return refuse('is still running; cancel it first') end
  if call('ZCOUNT', job.key .. ':leases', now, '+inf') > 0 then return {stopping = true} end
  if args.dry then return end
  release_leases(job)
  for id = 1, num(job.trials) do
    local key = job.key .. ':trial:' .. id
    for _, store in ipairs(words(call('HGET', key, 'stores'))) do
      call('ZREM', 'nasq:discards:' .. store, job.id .. ':' .. id)
    end
    call('UNLINK', key, key .. ':steps', key .. ':logs')
  end
  for number = 1, num(job.rounds) do call('UNLINK', job.key .. ':round:' .. number) end
  clear_rungs(job)
  for part in string.gmatch('spec resumable retryable ranking:search ranking:train ready seen completed earlier', '%S+') do
    call('UNLINK', job.key .. ':' .. part)
  end
  for _, state in ipairs(words('succeeded stopped infeasible failed cancelled')) do
    call('UNLINK', job.key .. ':in:' .. state)
  end
  call('UNLINK', job.key)
  drop_code(job)
  call('ZREM', 'nasq:jobs', job.id)
  call('SREM', 'nasq:active', job.id)
end
