-- What the coordinator and its reconciler do to a job.

-- A page of what has happened since the sampler knew of so many `trials` and `completions`.
function ops.news(job, args)
  local last = math.min(args.trials + args.most, num(job.trials))
  local news = {trials = last, started = {}, ended = {}, wanted = proposals_wanted(job)}
  if news.wanted == 0 then return news end
  for id = args.trials + 1, last do
    local trial = call('HMGET', job.key .. ':trial:' .. id, 'stage', 'params')
    if trial[1] == 'search' then table.insert(news.started, {trial = id, params = trial[2]}) end
  end
  news.more = last < num(job.trials)
  if news.more then return news end
  for i, id in ipairs(call('LRANGE', job.key .. ':completed', args.completions, args.completions + args.most - 1)) do
    local trial = call('HMGET', job.key .. ':trial:' .. id, 'state', 'metrics')
    news.ended[i] = {trial = id, state = trial[1], metrics = trial[2] or '{}'}
  end
  news.more = args.completions + #news.ended < num(job.completions)
  return news
end

function ops.earlier(job) return {}, call('GET', job.key .. ':earlier') end

-- A batch from a second coordinator may come after a better informed one, or after the last.
function ops.propose(job, args)
  if not job.exhausted and args.informed >= num(job.informed) then replace_proposals(job, args) end
  settle(job)
end

function ops.fire(job)
  local round = job.state == 'running' and current_round(job)
  if round and round.state == 'waiting' then fire_round(job, round) end
end

function ops.close(job, args)
  local round = get_round(job, args.round)
  if round.state ~= 'training' or round.chord ~= args.chord or #unended_trials(job, round) > 0 then return end
  move_round(job, round, 'closed', args.by)
  ops.fire(job)
  settle(job)
end

local function is_overdue(job) return job.state == 'running' and job.deadline ~= nil and now >= num(job.deadline) end

function ops.survey(job)
  local survey = {job = job.id, now = now, sent = {}, overdue = is_overdue(job)}
  survey.stalled_at = needs_advancing(job) and num(job.batches) .. ':' .. num(job.rounds) or nil
  survey.expired = call('ZRANGE', job.key .. ':leases', '-inf', now, 'BYSCORE')
  local function look_at(trial)
    if trial.state == 'queued' and trial.gate == 'sent' and not trial.token then
      table.insert(survey.sent, {trial = trial.id, queue = trial.sent_to, at = trial.sent_at, shared = trial.sent_to == trial.queue})
    end
  end
  for _, id in ipairs(call('SUNION', job.key .. ':released:search', job.key .. ':released:manual')) do
    look_at(get_trial(job, id))
  end
  local round = current_round(job)
  if round and round.state == 'training' then
    local unended = unended_trials(job, round)
    for _, trial in ipairs(unended) do look_at(trial) end
    if #unended == 0 then survey.unclosed = {round = round.id, chord = round.chord} end
  end
  return survey
end

function ops.expire(job, args)
  local expiry = tonumber(call('ZSCORE', job.key .. ':leases', args.trial))
  if not expiry or expiry > now then return end
  local trial = get_trial(job, args.trial)
  set(trial, {stray = 1}) -- its processes may still run somewhere
  if trial.gang then
    expire_seats(job, trial)
  else
    end_attempt(job, trial, {state = 'queued', reason = 'worker ' .. trial.worker .. ' was lost'})
  end
  if trial.state == 'failed' and not live_chord(job, trial) then deliver(job, trial) end -- for Flower
end

function ops.resend(job, args)
  local trial = get_trial(job, args.trial)
  if trial.state == 'queued' and num(trial.sent_at) == args.sent_at then deliver(job, trial) end
end

function ops.time_out(job)
  if not is_overdue(job) then return end
  end_job(job, 'failed', 'the job reached its timeout of ' .. job.timeout .. ' s')
  stop_trials(job, 'the job reached its timeout')
  settle(job)
end
