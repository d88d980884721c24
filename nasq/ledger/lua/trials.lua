-- A trial's life. While it is queued, its `gate` says what it waits for:
--   held       its turn in a lane: `search`, or `manual` for train trials outside the rounds
--   round      its round to fire
--   sent       a worker; its message went to the queue `sent_to`
--   parked     slots or GPUs; no message is under way
--   gathering  the workers of its gang; their seats are booked, and a message went to each

local function has_ended(trial) return trial.state ~= 'queued' and trial.state ~= 'running' end

local function move(job, trial, state, changes)
  if trial.state then
    add(job, trial.stage .. ':' .. trial.state, -1)
    call('ZREM', job.key .. ':in:' .. trial.state, trial.id)
  end
  call('ZADD', job.key .. ':in:' .. state, trial.id, trial.id)
  add(job, trial.stage .. ':' .. state, 1)
  changes.state = state
  set(trial, changes)
end

-- An attempt that ends without a result goes into `interrupted`. From the second on, `attempt_at` is its start.
local function note_interruption(trial, reason)
  local attempts = cjson.decode(trial.interrupted or '[]')
  table.insert(attempts, {
    number = trial.attempts, workers = trial.workers and cjson.decode(trial.workers) or {trial.worker},
    started_at = trial.attempt_at or trial.started_at, ended_at = now, reason = reason,
  })
  set(trial, {interrupted = cjson.encode(attempts)})
end

-- The chord that still waits for this trial's header, if there is one.
local function live_chord(job, trial)
  local round = trial.chord and get_round(job, trial.round)
  return round and round.state == 'training' and round.chord == trial.chord and trial.chord or nil
end

local function due_key(job, stage) return job.key .. ':due:' .. stage end

-- It no longer waits for a slot.
local function stop_waiting(job, trial)
  call('ZREM', due_key(job, trial.stage), trial.id)
  if not trial.in_line then return end
  disband(job, trial)
  call('ZREM', 'nasq:parked', job.id .. ':' .. trial.id)
  set(trial, {in_line = false})
  outbox.place = true -- what was set aside for it may be free for the next
end

-- Lower goes first, in the queues and in the line of parked trials.
local function priority(trial)
  if trial.stage == 'train' then return 0 end
  return (trial.by_hand or trial.attempts) and 1 or 2
end

local function join_line(job, trial)
  set(trial, {in_line = 1})
  call('ZADD', 'nasq:parked', 'NX', priority(trial) * 1e13 + now, job.id .. ':' .. trial.id)
end

local function park(job, trial)
  set(trial, {gate = 'parked', sent_to = false, sent_at = false})
  join_line(job, trial)
end

-- Parked trials are sent ahead of the queues, so one that should go before them cannot wait for its
-- message to be read. Nor can a gang, or the slots that come free meanwhile would be lost to it.
local function joins_at_once(job, trial)
  if trial.state ~= 'queued' then return false end
  return num(job[trial.stage .. '_replicas']) > 1 or (priority(trial) < 2 and call('EXISTS', 'nasq:parked') == 1)
end

-- An ended trial's message has no queue: the coordinator answers it, to complete its chord.
local function delivery(job, trial, queue)
  local message = {job = job.id, trial = trial.id, stage = trial.stage, fleet = job.fleet}
  if live_chord(job, trial) then
    message.header = {round = num(trial.round), chord = trial.chord, index = num(trial.index)}
  end
  if not has_ended(trial) then
    disband(job, trial)
    if joins_at_once(job, trial) then join_line(job, trial) end
    call('ZADD', due_key(job, trial.stage), priority(trial) * 1e12 + trial.id, trial.id)
    message.queue = queue or trial.queue
    message.priority = priority(trial)
    set(trial, {gate = 'sent', sent_to = message.queue, sent_at = now})
  end
  return message
end

local function deliver(job, trial, queue) table.insert(outbox.deliveries, delivery(job, trial, queue)) end

local function send_again(job, trial)
  if trial.state == 'queued' and (trial.gate == 'sent' or trial.gate == 'parked') then deliver(job, trial) end
end

local function answer_header(job, trial)
  if live_chord(job, trial) then deliver(job, trial) end
end

local function hold(job, trial)
  stop_waiting(job, trial)
  set(trial, {gate = 'held'})
  call('SREM', job.key .. ':released:' .. trial.lane, trial.id)
  call('ZADD', job.key .. ':held:' .. trial.lane, trial.id + (trial.by_hand and 0 or 1e12), trial.id)
end

local function queue_trial(job, trial)
  move(job, trial, 'queued', {queue = job[trial.stage .. '_queue'], reason = false, ended_at = false, halted = false})
  call('ZADD', job.key .. ':open', trial.id, trial.id)
  call('SADD', 'nasq:active', job.id)
  if trial.lane then hold(job, trial) else set(trial, {gate = 'round'}) end
end

local function new_trial(job, fields)
  local id = add(job, 'trials', 1)
  local trial = {key = job.key .. ':trial:' .. id, id = id}
  loaded[trial.key] = trial
  set(trial, fields)
  queue_trial(job, trial)
  return trial
end

local function new_search_trial(job, fingerprint, params, by_hand)
  local trial = new_trial(job, {
    stage = 'search', lane = 'search', params = params, fingerprint = fingerprint, by_hand = by_hand and 1,
  })
  add(job, 'search_trials', 1)
  call('HSET', job.key .. ':seen', fingerprint, trial.id)
  return trial
end

-- Without a round, the trial goes to the manual lane.
local function new_train_trial(job, source, round)
  if source.train_trial then
    call('ZREM', job.key .. ':resumable', source.train_trial)
    call('ZREM', job.key .. ':retryable', source.train_trial)
  end
  local trial = new_trial(job, {
    stage = 'train', params = source.params, search_trial = source.id,
    round = round, lane = not round and 'manual',
  })
  set(source, {train_trial = trial.id})
  return trial
end

local function end_trial(job, trial, state, reason)
  stop_waiting(job, trial)
  call('ZREM', job.key .. ':open', trial.id)
  if trial.lane then
    call('ZREM', job.key .. ':held:' .. trial.lane, trial.id)
    call('SREM', job.key .. ':released:' .. trial.lane, trial.id)
  end
  move(job, trial, state, {reason = reason or false, ended_at = now, gate = false, sent_to = false, sent_at = false})
end

local function room_in(job, lane)
  local limit = lane == 'search' and job.parallel or job.top
  return num(limit) - call('SCARD', job.key .. ':released:' .. lane)
end

local function release_held(job, lane)
  for _ = 1, room_in(job, lane) do
    local id = call('ZPOPMIN', job.key .. ':held:' .. lane)[1]
    if not id then return end
    call('SADD', job.key .. ':released:' .. lane, id)
    deliver(job, get_trial(job, id))
  end
end

local function ranked(job, stage, first, last)
  local ids = {}
  for i, member in ipairs(call('ZRANGE', job.key .. ':ranking:' .. stage, first, last)) do
    ids[i] = numbers(member)[2]
  end
  return ids
end
