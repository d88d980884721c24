-- The commands through which the scheduler applies its decisions, and those that keep the list of members.
-- The scheduler decides on a snapshot, so each command checks that the decision still holds.

local Bookings = require('lib.bookings')
local Deliveries = require('lib.deliveries')
local Fleet = require('lib.fleet')
local Leases = require('lib.leases')
local Outbox = require('lib.outbox')
local Pending = require('lib.pending')
local Schema = require('schema')
local Stages = require('lib.stages')
local Store = require('lib.store')

local Gate, call, num, set = Schema.Gate, Store.call, Store.num, Store.set

local Scheduler = {}

local function is_current(job, trial, placement)
  if not trial or trial.gate ~= Gate.PARKED or trial.token then return false end
  for _, wanted in ipairs(placement.allocations) do
    if not Fleet.takes_trials(wanted.worker) then return false end
  end
  return Stages.resources(job, trial).request == placement.request and Bookings.fit(placement.allocations)
end

local function book_gang(job, trial, placement)
  local names = {}
  for i, wanted in ipairs(placement.allocations) do
    local allocation = {key = trial.key .. ':allocation:' .. (i - 1), id = i - 1}
    Bookings.book(allocation, wanted, Stages.stays_long(job, trial))
    set(allocation, {worker = wanted.worker.name})
    Leases.renew_allocation(job, trial, allocation, placement.lease_ms)
    names[i] = wanted.worker.name
  end
  set(trial, {token = Schema.GANG, gang = cjson.encode(names), unclaimed = #names})
end

local function place(job, trial, placement)
  if #placement.allocations > 1 then
    book_gang(job, trial, placement)
  else
    Bookings.book(trial, placement.allocations[1], Stages.stays_long(job, trial))
    Leases.renew(job, trial, placement.lease_ms)
    set(trial, {token = Schema.PLACED})
  end
  Pending.placed(job, trial)
  for i, wanted in ipairs(placement.allocations) do Deliveries.send_placed(job, trial, i - 1, wanted.worker.own_queue) end
end

-- Book the slots and GPUs of parked trials, and send a message to each of their workers. A trial gets all that it
-- needs or nothing. The first placement that is out of date ends the call, so that no trial passes one ahead of it.
-- Input: placements, each {job, trial, request, allocations, lease_ms}    Output: {stale} if one was out of date
function Scheduler.place(_, args)
  for _, placement in ipairs(args.placements) do
    local job = Store.job(placement.job)
    local trial = job and Store.trial(job, placement.trial)
    if not is_current(job, trial, placement) then return {stale = true} end
    place(job, trial, placement)
  end
end

-- Note that a worker or coordinator is alive, and how it describes itself.
-- Input: id, member, lease_ms
function Scheduler.heartbeat(_, args)
  local changed = call('HGET', 'nasq:members', args.id) ~= args.member
  if changed then
    call('HSET', 'nasq:members', args.id, args.member)
    local longest = num(call('HGET', 'nasq:members:roster', 'longest_lease'))
    call('HSET', 'nasq:members:roster', 'longest_lease', math.max(longest, args.lease_ms))
    Fleet.note_change(args.member)
  end
  local was_gone = num(call('ZSCORE', 'nasq:members:expiry', args.id)) <= Store.now
  call('ZADD', 'nasq:members:expiry', Store.now + args.lease_ms, args.id)
  Outbox.place = (changed or was_gone) and not Pending.is_empty()
end

-- Remove a member, and park the trials that were placed on it.
-- Input: id
function Scheduler.leave(_, args)
  if call('HDEL', 'nasq:members', args.id) == 1 then Fleet.note_change(args.id) end
  call('ZREM', 'nasq:members:expiry', args.id)
  for _, name in ipairs(call('SMEMBERS', 'nasq:placed')) do
    local job, trial = Store.job_and_trial(name)
    for _, booking in ipairs(Leases.bookings(trial)) do
      if booking.holder == args.id then Pending.unplace(job, trial) end
    end
  end
  Outbox.place = not Pending.is_empty()
end

-- Have the workers of a name take no more trials, or take them again.
-- Input: name, draining    Output: {was_draining}
function Scheduler.drain(_, args)
  local changed = call(args.draining and 'SADD' or 'SREM', 'nasq:members:draining', args.name) == 1
  if changed then Fleet.note_change(args.name) end
  Outbox.place = not Pending.is_empty()
  return {was_draining = changed ~= args.draining}
end

-- Input: gpus, their ids    Output: {gpus}, each {load, held, when_idle}; see policies/foreign_memory.py
function Scheduler.gpu_use(_, args)
  local gpus = {}
  for i, id in ipairs(args.gpus) do
    gpus[i] = {
      load = num(call('HGET', 'nasq:gpus', id)), held = num(call('HGET', 'nasq:members:foreign', id)),
      when_idle = num(call('HGET', 'nasq:members:foreign:idle', id)),
    }
  end
  return {gpus = gpus}
end

-- Store new estimates of GPUs' foreign memory.
-- Input: gpus, each {id, held, when_idle}
function Scheduler.note_foreign(_, args)
  for _, gpu in ipairs(args.gpus) do
    for key, bytes in pairs({['nasq:members:foreign'] = gpu.held, ['nasq:members:foreign:idle'] = gpu.when_idle}) do
      if bytes > 0 then call('HSET', key, gpu.id, bytes) else call('HDEL', key, gpu.id) end
    end
  end
  Outbox.place = not Pending.is_empty()
end

return Scheduler
