-- Leases book slots and GPUs. A lease is apart from the state: a cancelled trial keeps its GPUs until
-- its process is gone. A trial of one replica has its `holder` and `cards` on itself; a gang, on its seats.

local MEETINGS = 3

-- Whether these `{worker, cards}` all fit at once.
local function fit(seats, share)
  local busy, loads = {}, {}
  for _, seat in ipairs(seats) do
    local id = seat.worker.id
    busy[id] = (busy[id] or num(call('HGET', 'nasq:busy', id))) + 1
    if busy[id] > seat.worker.slots then return false end
    for _, card in ipairs(seat.cards) do
      loads[card] = (loads[card] or num(call('HGET', 'nasq:cards', card))) + share
      if loads[card] > 1000 then return false end
    end
  end
  return true
end

local function book(target, seat, share)
  for _, card in ipairs(seat.cards) do tally('nasq:cards', card, share) end
  tally('nasq:busy', seat.worker.id, 1)
  set(target, {holder = seat.worker.id, cards = cjson.encode(seat.cards), share = share})
end

local function give_back(booked)
  for _, card in ipairs(cjson.decode(booked.cards)) do tally('nasq:cards', card, -num(booked.share)) end
  tally('nasq:busy', booked.holder, -1)
  outbox.place = call('EXISTS', 'nasq:parked') == 1
end

local function get_seat(trial, rank) return record(trial.key .. ':seat:' .. rank, tonumber(rank)) end

local function seats_of(trial)
  local seats = {}
  for i = 1, #cjson.decode(trial.gang) do seats[i] = get_seat(trial, i - 1) end
  return seats
end

local function follow_earliest_seat(job, trial)
  local expiry = call('ZRANGE', trial.key .. ':seats', 0, 0, 'WITHSCORES')[2]
  if expiry then call('ZADD', job.key .. ':leases', expiry, trial.id) end
end

local function renew_seat(job, trial, seat, lease)
  call('ZADD', trial.key .. ':seats', now + lease, seat.id)
  follow_earliest_seat(job, trial)
end

-- Its rank is gone. It stays booked until the whole gang is.
local function vacate_seat(job, trial, seat)
  set(seat, {token = 'vacated'})
  call('ZREM', trial.key .. ':seats', seat.id)
  follow_earliest_seat(job, trial)
end

local function release_lease(job, trial)
  if trial.gang then
    for _, seat in ipairs(seats_of(trial)) do
      give_back(seat)
      call('DEL', seat.key)
    end
    call('DEL', trial.key .. ':seats')
    for number = 1, MEETINGS do call('DEL', trial.key .. ':meeting:' .. number) end
    set(trial, {gang = false, unclaimed = false, ending = false, score = false})
  else
    give_back(trial)
  end
  call('ZREM', job.key .. ':leases', trial.id)
  set(trial, {token = false, holder = false, cards = false, share = false})
end

-- No process of a gang runs until it has gathered, so it can give all its seats back at once.
local function disband(job, trial)
  if trial.gate ~= 'gathering' then return end
  release_lease(job, trial)
  set(trial, {gate = 'parked'})
end

-- The trials in `nasq:parked`, in order, each as `{job, trial}`.
local function the_line()
  local jobs, line = {}, {}
  for i, member in ipairs(members_of('nasq:parked')) do
    local id, trial = string.match(member, '^(.*):(%d+)$')
    jobs[id] = jobs[id] or get_job(id)
    line[i] = {job = jobs[id], trial = get_trial(jobs[id], trial)}
  end
  return line
end
