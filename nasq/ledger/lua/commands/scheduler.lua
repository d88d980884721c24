-- The commands through which the scheduler applies its decisions, and those that keep the list of members.
-- The scheduler decides on a snapshot, so each command checks that the decision still holds.

local Deliveries = require('lib.deliveries')
local FairShare = require('lib.fair_share')
local Leases = require('lib.leases')
local Outbox = require('lib.outbox')
local Pending = require('lib.pending')
local Schema = require('schema')
local Stages = require('lib.stages')
local Store = require('lib.store')

local Gate, call, num, set = Schema.Gate, Store.call, Store.num, Store.set

local Scheduler = {}

-- Put a trial whose message a worker has read, but cannot start, in the pending queue.
-- Input: job, trial
function Scheduler.park(job, args)
  local trial = Store.trial(job, args.trial)
  if trial.state == 'queued' and trial.gate == Gate.SENT then Pending.park(job, trial) end
  Outbox.place = true
end

-- Let another job's trial go before the one that a worker has read.
-- Input:  job, trial, rival_job, rival_trial; own_queue, that worker's
-- Output: {outcome}: "yielded" if the rival was sent to the worker and the trial back to its queue; "pending" if
--         both are now in the pending queue; or "stale" if either has moved on meanwhile
function Scheduler.yield_slot(job, args)
  local trial, other = Store.trial(job, args.trial), Store.job(args.rival_job)
  local rival = other and Store.trial(other, args.rival_trial)
  local waits = trial.state == 'queued' and not trial.token and (trial.gate == Gate.SENT or trial.gate == Gate.PARKED)
  if not (waits and rival and FairShare.waits_in_shared_queue(rival)) then return {outcome = 'stale'} end
  Deliveries.withdraw(other, rival)
  if trial.pending then
    Pending.park(other, rival)
    Outbox.place = true
    return {outcome = 'pending'}
  end
  Deliveries.send(other, rival, args.own_queue).turn = 'now'
  Deliveries.send(job, trial).turn = 'next'
  return {outcome = 'yielded'}
end

-- Send a pending trial of one replica to a worker that has room. Nothing is booked until the worker claims it.
-- Input: job, trial, own_queue; sent_to, where the scheduler saw its message
function Scheduler.place(job, args)
  local trial = Store.trial(job, args.trial)
  if trial.pending and not trial.token and trial.sent_to == args.sent_to then
    Deliveries.send(job, trial, args.own_queue).turn = 'now'
  end
end

-- Book every allocation of a pending gang, or none, and send a message to each worker.
-- Input: job, trial, request, allocations, gpu_capacity, lease_ms
function Scheduler.place_gang(job, args)
  local trial = Store.trial(job, args.trial)
  local resources = Stages.resources(job, trial)
  if not trial.pending or trial.token or resources.request ~= args.request then return end
  if not Leases.fit(args.allocations, resources.milli_gpu, args.gpu_capacity) then return end
  local names = {}
  for i, wanted in ipairs(args.allocations) do
    if num(call('ZSCORE', 'nasq:members:expiry', wanted.worker.id)) <= Store.now then return end
    names[i] = wanted.worker.name
  end
  for i, wanted in ipairs(args.allocations) do
    local allocation = {key = trial.key .. ':allocation:' .. (i - 1), id = i - 1}
    Leases.book(allocation, wanted, resources.milli_gpu)
    set(allocation, {worker = wanted.worker.name, accelerator = wanted.accelerator})
    Leases.renew_allocation(job, trial, allocation, args.lease_ms)
    local message = Deliveries.send(job, trial, wanted.worker.own_queue)
    message.rank, message.turn = allocation.id, 'now'
    if allocation.id > 0 then message.header = nil end -- rank 0 answers the chord
  end
  set(trial, {
    token = Schema.GANG, gang = cjson.encode(names), unclaimed = #names,
    gate = Gate.GATHERING, sent_to = false, sent_at = false,
  })
end

-- Note that a worker or coordinator is alive, and how it describes itself.
-- Input: id, member, lease_ms
function Scheduler.heartbeat(_, args)
  local changed = call('HGET', 'nasq:members', args.id) ~= args.member
  call('HSET', 'nasq:members', args.id, args.member)
  local rejoined = call('ZADD', 'nasq:members:expiry', Store.now + args.lease_ms, args.id) == 1
  Outbox.place = (changed or rejoined) and not Pending.is_empty()
end

-- Remove a member, and park the gangs that were gathering on it.
-- Input: id
function Scheduler.leave(_, args)
  call('HDEL', 'nasq:members', args.id)
  call('ZREM', 'nasq:members:expiry', args.id)
  for _, entry in ipairs(Pending.list(0)) do
    for _, allocation in ipairs(entry.trial.gate == Gate.GATHERING and Leases.allocations(entry.trial) or {}) do
      if allocation.holder == args.id then Leases.disband(entry.job, entry.trial) end
    end
  end
  Outbox.place = true
end

return Scheduler
