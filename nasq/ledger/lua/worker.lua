-- What a worker does to a trial. Only the holder of the lease's token may write to it.

local function standing(job, trial, args)
  return {
    state = trial.state, header = args.chord ~= nil and args.chord == live_chord(job, trial),
    name = job.name, round = trial.round, metric = job.metric, value = trial.value, reason = trial.reason,
  }
end

local function may_start(job, trial, worker)
  if trial.state ~= 'queued' or trial.token or job.fleet ~= worker.fleet then return false end
  return (trial.gate == 'sent' or trial.gate == 'parked') and reads(worker, trial.queue)
end

local function start_attempt(job, trial, worker, accelerator)
  set(trial, {gate = false, sent_to = false, sent_at = false})
  stop_waiting(job, trial)
  add(trial, 'attempts', 1)
  set(job, {[trial.stage .. '_last_start'] = now})
  move(job, trial, 'running', {
    worker = worker, workers = trial.gang or false, accelerator = accelerator or false,
    attempt_at = trial.started_at and now or false, started_at = trial.started_at or now,
  })
end

local function terms(job, trial, token)
  return {
    job = job.id, trial = trial.id, token = token, attempt = trial.attempts, stage = trial.stage,
    params = trial.params, metrics = trial.metrics or '{}', revision = job.revision, code = job.code,
    files = files_for(job, trial),
  }
end

-- While others are in line, the worker must first see that it takes nothing that is set aside for them.
local function has_room(job, stage, args)
  if num(job[stage .. '_replicas']) > 1 or #args.cards ~= num(job[stage .. '_cards']) then return false end
  if not args.saw_line and call('EXISTS', 'nasq:parked') == 1 then return false end
  return fit({args}, num(job[stage .. '_share']))
end

function ops.claim(job, args)
  local trial = get_trial(job, args.trial)
  if trial.gang then return ops.claim_seat(job, args) end
  if trial.token ~= args.token then
    if args.rank > 0 or not may_start(job, trial, args.worker) or give_way(job, trial, args.worker) then
      return {standing = standing(job, trial, args)}
    end
    if not has_room(job, trial.stage, args) then
      return {no_room = {need = job[trial.stage .. '_need'], priority = priority(trial)}}
    end
    book(trial, args, num(job[trial.stage .. '_share']))
    set(trial, {token = args.token})
    note_store(job, trial, args.worker.store, 0)
    start_attempt(job, trial, args.worker.name, args.accelerator)
  end
  call('ZADD', job.key .. ':leases', now + args.lease, trial.id)
  local lease = terms(job, trial, args.token)
  lease.cards = trial.cards
  return {lease = lease}
end

function ops.park(job, args)
  local trial = get_trial(job, args.trial)
  if trial.state == 'queued' and trial.gate == 'sent' then park(job, trial) end
  outbox.place = true
end

function ops.place(job, args)
  local trial = get_trial(job, args.trial)
  if trial.in_line and not trial.token and trial.sent_to == args.sent_to then deliver(job, trial, args.queue) end
end

-- For a worker that is leaving or whose disk is full, and took the trial's message all the same.
function ops.pass_on(job, args)
  local trial = get_trial(job, args.trial)
  if has_ended(trial) then answer_header(job, trial) else send_again(job, trial) end
end

local function log_field(attempt, rank) return rank > 0 and attempt .. '/' .. rank or attempt end

-- Returns the mark at a rung that the trial has just reached, if it has.
local function note(job, trial, args, log_tail)
  if args.trouble and trial.state == 'running' then
    set(trial, {reason = args.trouble ~= '' and args.trouble})
    set(job, {troubled = trial.id})
  end
  if args.rank == 0 then
    if args.metrics then set(trial, {metrics = args.metrics, value = args.value or false}) end
    for field, value in pairs(args.steps) do call('HSET', trial.key .. ':steps', field, value) end
  end
  if args.log_end then
    local field = log_field(trial.attempts, args.rank)
    call('HSET', trial.key .. ':logs', field, log_tail, field .. ':end', args.log_end)
  end
  return args.climb and note_climb(job, trial, args.climb)
end

local function note_while_running(job, trial, args, log_tail)
  local mark = note(job, trial, args, log_tail)
  if mark and trial.state == 'running' then judge_climb(job, trial, args.climb, mark) end
end

function ops.renew(job, args, log_tail)
  local trial = get_trial(job, args.trial)
  if trial.gang then return ops.renew_seat(job, args, log_tail) end
  if trial.token ~= args.token then return {verdict = 'lost'} end
  call('ZADD', job.key .. ':leases', now + args.lease, trial.id)
  note_while_running(job, trial, args, log_tail)
  return {verdict = trial.state ~= 'running' and 'cancelled' or trial.halted and 'stopped' or 'keep'}
end

function ops.finish(job, args, log_tail)
  local trial = get_trial(job, args.trial)
  if trial.gang then
    ops.leave_seat(job, args, log_tail)
  elseif trial.token == args.token then
    note(job, trial, args, log_tail)
    end_attempt(job, trial, args, args.chord)
  end
  return {standing = standing(job, trial, args), discards = take_discards(args.store)}
end

function ops.keeps(job, args) return {keeps = would_keep(job, get_trial(job, args.trial), args.score)} end

function ops.save(job, args)
  local trial = get_trial(job, args.trial)
  local holder = trial.gang and get_seat(trial, args.rank) or trial
  if holder.token ~= args.token then return {saved = false} end
  note_manifest(trial, args.manifest)
  return {saved = true}
end

function ops.discarded(_, args)
  for _, member in ipairs(args.trials) do call('ZREM', 'nasq:discards:' .. args.store, member) end
end

function ops.standing(job, args) return {standing = standing(job, get_trial(job, args.trial), args)} end

function ops.beat(_, args)
  local changed = call('HGET', 'nasq:members', args.id) ~= args.member
  call('HSET', 'nasq:members', args.id, args.member)
  local rejoined = call('ZADD', 'nasq:members:expiry', now + args.lease, args.id) == 1
  outbox.place = (changed or rejoined) and call('EXISTS', 'nasq:parked') == 1
end

function ops.leave(_, args)
  call('HDEL', 'nasq:members', args.id)
  call('ZREM', 'nasq:members:expiry', args.id)
  for _, parked in ipairs(the_line()) do
    for _, seat in ipairs(parked.trial.gate == 'gathering' and seats_of(parked.trial) or {}) do
      if seat.holder == args.id then disband(parked.job, parked.trial) end
    end
  end
  outbox.place = true
end
