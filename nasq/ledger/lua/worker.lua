-- What a worker does to a trial. Only the holder of the lease's token may write to it.

local function standing(job, trial, args)
  return {state = trial.state, header = args.chord ~= nil and args.chord == live_chord(job, trial)}
end

local function may_start(job, trial, worker)
  if trial.state ~= 'queued' or trial.token or job.fleet ~= worker.fleet then return false end
  if trial.gate ~= 'sent' and trial.gate ~= 'parked' then return false end
  for _, queue in ipairs(worker.queues) do
    if queue == trial.queue then return true end
  end
  return false
end

local function has_room(cards, count, share)
  for _, card in ipairs(cards) do
    if num(call('HGET', 'nasq:cards', card)) + share > 1000 then return false end
  end
  return #cards == count
end

function ops.claim(job, args)
  local trial = get_trial(job, args.trial)
  if trial.token ~= args.token then
    if not may_start(job, trial, args.worker) then return {standing = standing(job, trial, args)} end
    local share = num(job[trial.stage .. '_share'])
    if not has_room(args.cards, num(job[trial.stage .. '_cards']), share) then
      return {no_room = {need = job[trial.stage .. '_need'], rank = rank(trial)}}
    end
    for _, card in ipairs(args.cards) do tally('nasq:cards', card, share) end
    tally('nasq:busy', args.worker.id, 1)
    unpark(job, trial)
    add(trial, 'attempts', 1)
    move(job, trial, 'running', {
      token = args.token, holder = args.worker.id, cards = cjson.encode(args.cards), share = share,
      worker = args.worker.name, accelerator = args.accelerator or false, started_at = trial.started_at or now,
      gate = false, sent_to = false, sent_at = false,
    })
  end
  call('ZADD', job.key .. ':leases', now + args.lease, trial.id)
  return {lease = {
    job = job.id, trial = trial.id, token = args.token, attempt = trial.attempts, stage = trial.stage,
    params = trial.params, metrics = trial.metrics or '{}', revision = job.revision, code = job.code,
  }}
end

function ops.park(job, args)
  local trial = get_trial(job, args.trial)
  if trial.state == 'queued' and trial.gate == 'sent' then
    set(trial, {gate = 'parked', in_line = 1, sent_to = false, sent_at = false})
    call('ZADD', 'nasq:parked', 'NX', rank(trial) * 1e13 + now, job.id .. ':' .. trial.id)
  end
  outbox.place = true
end

function ops.place(job, args)
  local trial = get_trial(job, args.trial)
  if trial.in_line and trial.sent_to == args.sent_to then deliver(job, trial, args.queue) end
end

-- For a worker that is leaving, and took the trial's message all the same.
function ops.pass_on(job, args)
  local trial = get_trial(job, args.trial)
  if has_ended(trial) then answer_header(job, trial) else send_again(job, trial) end
end

local function note(trial, args, log_tail)
  if args.metrics then set(trial, {metrics = args.metrics, value = args.value or false}) end
  for field, value in pairs(args.steps) do call('HSET', trial.key .. ':steps', field, value) end
  if args.log_end then
    call('HSET', trial.key .. ':logs', trial.attempts, log_tail, trial.attempts .. ':end', args.log_end)
  end
end

function ops.renew(job, args, log_tail)
  local trial = get_trial(job, args.trial)
  if trial.token ~= args.token then return {verdict = 'lost'} end
  call('ZADD', job.key .. ':leases', now + args.lease, trial.id)
  note(trial, args, log_tail)
  return {verdict = trial.state == 'running' and 'keep' or 'cancelled'}
end

function ops.finish(job, args, log_tail)
  local trial = get_trial(job, args.trial)
  if trial.token == args.token then
    note(trial, args, log_tail)
    release_lease(job, trial)
    if trial.state ~= 'running' then
      send_again(job, trial) -- if it was cancelled and resumed, it could not start while this lease stood
    else
      if args.state == 'queued' then
        run_again(job, trial, args.reason)
      else
        complete(job, trial, args.state, args.reason, args.score)
      end
      if has_ended(trial) and args.chord ~= trial.chord then answer_header(job, trial) end
    end
    settle(job)
  end
  return {standing = standing(job, trial, args)}
end

function ops.standing(job, args) return {standing = standing(job, get_trial(job, args.trial), args)} end

function ops.beat(_, args)
  call('HSET', 'nasq:members', args.id, args.member)
  local rejoined = call('ZADD', 'nasq:members:expiry', now + args.lease, args.id) == 1
  outbox.place = rejoined and call('EXISTS', 'nasq:parked') == 1
end

function ops.leave(_, args)
  call('HDEL', 'nasq:members', args.id)
  call('ZREM', 'nasq:members:expiry', args.id)
  outbox.place = true
end
