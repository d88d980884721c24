-- Reading. None of these grows with the job, but for the page that is asked for.

function ops.ping() end

function ops.jobs() return {jobs = members_of('nasq:jobs')} end

function ops.active()
  local jobs = {}
  for i, id in ipairs(call('SMEMBERS', 'nasq:active')) do
    jobs[i] = {job = id, fleet = call('HGET', 'nasq:job:' .. id, 'fleet')}
  end
  return {jobs = jobs}
end

function ops.summary(job)
  local best = ranked(job, 'train', 0, 0)[1] or ranked(job, 'search', 0, 0)[1]
  job.best = best and get_trial(job, best)
  job.budget = budget(job)
  job.active = is_active(job)
  local troubled = job.troubled and get_trial(job, job.troubled)
  job.trouble = troubled and troubled.state == 'running' and troubled.reason and 'trial ' .. troubled.id .. ' ' .. troubled.reason or nil
  return job
end

function ops.spec(job) return {spec = call('GET', job.key .. ':spec')} end

local function listed(job, ids)
  local trials = {}
  for i, id in ipairs(ids) do trials[i] = get_trial(job, id) end
  return {trials = trials}
end

function ops.trials(job, args)
  if args.state then
    local key = job.key .. ':in:' .. args.state
    return listed(job, call('ZRANGE', key, args.after + 1, '+inf', 'BYSCORE', 'LIMIT', 0, args.most))
  end
  local ids = {}
  for id = args.after + 1, math.min(args.after + args.most, num(job.trials)) do table.insert(ids, id) end
  return listed(job, ids)
end

function ops.chosen(job, args) return listed(job, args.ids) end

function ops.leaders(job, args) return listed(job, ranked(job, args.stage, 0, args.most - 1)) end

-- With `after` below 0, the last so many.
function ops.rounds(job, args)
  local rounds, after = {}, args.after < 0 and math.max(num(job.rounds) + args.after, 0) or args.after
  for number = after + 1, math.min(after + args.most, num(job.rounds)) do table.insert(rounds, get_round(job, number)) end
  return {rounds = rounds}
end

-- Of each succeeded train trial: its search trial's value, and its own.
function ops.both_values(job)
  local values = {}
  for i, id in ipairs(ranked(job, 'train', 0, -1)) do
    local trial = call('HMGET', job.key .. ':trial:' .. id, 'search_trial', 'value')
    values[i] = {call('HGET', job.key .. ':trial:' .. trial[1], 'value'), trial[2]}
  end
  return {values = values}
end

function ops.steps(job, args) return {steps = hash(job.key .. ':trial:' .. args.trial .. ':steps')} end

function ops.log_tail(job, args)
  local field = log_field(args.attempt, args.rank)
  local tail = call('HMGET', job.key .. ':trial:' .. args.trial .. ':logs', field, field .. ':end')
  return {log_end = num(tail[2])}, tail[1]
end

function ops.code(_, args) return {}, call('GET', 'nasq:code:' .. args.digest) end

function ops.depths()
  local depths = {}
  for _, id in ipairs(call('SMEMBERS', 'nasq:active')) do
    local job = get_job(id)
    for _, stage in ipairs({'search', 'train'}) do
      local count = call('ZCARD', due_key(job, stage))
      if count > 0 then table.insert(depths, {fleet = job.fleet, queue = job[stage .. '_queue'], count = count}) end
    end
  end
  return {depths = depths}
end

function ops.fleet(_, args)
  local live, gone, parked = {}, {}, {}
  for id, member in pairs(hash('nasq:members')) do
    table.insert(num(call('ZSCORE', 'nasq:members:expiry', id)) > now and live or gone, member)
  end
  for _, each in ipairs(args.parked and the_line() or {}) do
    local job, trial = each.job, each.trial
    if not trial.token then -- a gang that gathers keeps its place, but has its room already
      table.insert(parked, {
        job = job.id, trial = trial.id, fleet = job.fleet, revision = job.revision,
        need = job[trial.stage .. '_need'], priority = priority(trial), sent_to = trial.sent_to,
        slots_held = slots_held(job, trial.stage), last_start = last_start(job, trial.stage),
      })
    end
  end
  return {live = live, gone = gone, parked = parked, busy = hash('nasq:busy'), loads = hash('nasq:cards')}
end
