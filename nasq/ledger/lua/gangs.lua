-- A gang is a trial of several replicas. All its seats are booked in one call, so that no gang holds a
-- part while it waits for the rest. Its attempt starts when the last seat is claimed, and ends when the
-- last is vacated. Each seat has a token and an expiry of its own.
--
-- On the trial: `gang` is its workers' names by rank, `score` is set once rank 0 has succeeded, and
-- `ending` is the outcome that stops it, of those that its ranks have reported.

function ops.gather(job, args)
  local trial = get_trial(job, args.trial)
  local share = num(job[trial.stage .. '_share'])
  if not trial.in_line or trial.token or num(job.revision) ~= args.revision or not fit(args.seats, share) then
    return
  end
  local names = {}
  for i, seat in ipairs(args.seats) do
    if num(call('ZSCORE', 'nasq:members:expiry', seat.worker.id)) <= now then return end
    names[i] = seat.worker.name
  end
  for i, wanted in ipairs(args.seats) do
    local seat = {key = trial.key .. ':seat:' .. (i - 1), id = i - 1}
    book(seat, wanted, share)
    set(seat, {worker = wanted.worker.name, accelerator = wanted.accelerator})
    renew_seat(job, trial, seat, args.lease)
    local message = delivery(job, trial, wanted.queue)
    message.rank, message.header = seat.id, seat.id == 0 and message.header or nil
    table.insert(outbox.deliveries, message)
  end
  set(trial, {
    token = 'gang', gang = cjson.encode(names), unclaimed = #names,
    gate = 'gathering', sent_to = false, sent_at = false,
  })
end

-- The worker asks again until the gang has gathered.
function ops.claim_seat(job, args)
  local trial = get_trial(job, args.trial)
  local seat = get_seat(trial, args.rank)
  if not seat or seat.holder ~= args.worker.id or (seat.token or args.token) ~= args.token then
    return {standing = standing(job, trial, args)}
  end
  renew_seat(job, trial, seat, args.lease)
  if not seat.token then
    set(seat, {token = args.token})
    note_store(job, trial, args.worker.store, seat.id)
    if add(trial, 'unclaimed', -1) == 0 then
      local first = get_seat(trial, 0)
      set(trial, {ranks = math.max(num(trial.ranks), #cjson.decode(trial.gang))})
      start_attempt(job, trial, first.worker, first.accelerator)
    end
  end
  if trial.gate == 'gathering' then return {gathering = {}} end
  local lease = terms(job, trial, args.token)
  lease.cards, lease.rank, lease.gang = seat.cards, seat.id, trial.gang
  return {lease = lease}
end

local function own_seat(trial, args)
  local seat = get_seat(trial, args.rank)
  return seat and seat.token == args.token and seat or nil
end

local function verdict(trial, seat)
  if not seat then return 'lost' end
  if trial.state ~= 'running' or trial.ending then return 'cancelled' end
  return trial.score and 'done' or trial.halted and 'stopped' or 'keep'
end

function ops.renew_seat(job, args, log_tail)
  local trial = get_trial(job, args.trial)
  local seat = own_seat(trial, args)
  if seat then
    renew_seat(job, trial, seat, args.lease)
    note_while_running(job, trial, args, log_tail)
  end
  return {verdict = verdict(trial, seat)}
end

-- Each rank leaves a text, and gets everyone's once they are all there.
function ops.meet(job, args)
  local trial = get_trial(job, args.trial)
  local seat, key = own_seat(trial, args), trial.key .. ':meeting:' .. args.number
  if not seat then return {verdict = 'lost'} end
  call('HSET', key, args.rank, args.text)
  local all_there = call('HLEN', key) == #cjson.decode(trial.gang)
  return {verdict = verdict(trial, seat), texts = all_there and hash(key) or nil}
end

-- Ranks fail when a peer goes away, often long before its lease shows why it went. So a lost worker
-- outweighs one that left, both outweigh a rejection, and all outweigh a failure. Of equals, the first stands.
local function weight(outcome)
  if outcome.state == 'queued' then return outcome.reason and 4 or 3 end
  return outcome.state == 'infeasible' and 2 or 1
end

local function weigh(trial, outcome)
  if outcome.state == 'dismissed' or outcome.state == 'stopped' then return end
  if outcome.state == 'succeeded' then return outcome.score and set(trial, {score = outcome.score}) end
  local new = {state = outcome.state, reason = outcome.reason, at = now - num(outcome.ago)}
  local old = trial.ending and cjson.decode(trial.ending)
  if not old or weight(new) > weight(old) or (weight(new) == weight(old) and new.at < old.at) then
    set(trial, {ending = cjson.encode(new)})
  end
end

local function end_if_deserted(job, trial, chord)
  if call('EXISTS', trial.key .. ':seats') == 1 then return end
  local result = {state = trial.score and 'succeeded' or 'queued', score = trial.score}
  end_attempt(job, trial, trial.ending and cjson.decode(trial.ending) or result, chord)
end

-- An outcome that is known before the seat is vacated. Rank 0 keeps its own until the others have gone.
function ops.report(job, args)
  local trial = get_trial(job, args.trial)
  if not own_seat(trial, args) then return {others = 0} end
  weigh(trial, args)
  return {others = call('ZCARD', trial.key .. ':seats') - 1}
end

function ops.leave_seat(job, args, log_tail)
  local trial = get_trial(job, args.trial)
  local seat = own_seat(trial, args)
  if not seat then return end
  note(job, trial, args, log_tail)
  weigh(trial, args)
  vacate_seat(job, trial, seat)
  end_if_deserted(job, trial, args.chord)
end

local function expire_seats(job, trial)
  if trial.gate == 'gathering' then return disband(job, trial) end
  for _, rank in ipairs(call('ZRANGE', trial.key .. ':seats', '-inf', now, 'BYSCORE')) do
    local seat = get_seat(trial, rank)
    weigh(trial, {state = 'queued', reason = 'worker ' .. seat.worker .. ' was lost'})
    vacate_seat(job, trial, seat)
  end
  end_if_deserted(job, trial)
end
