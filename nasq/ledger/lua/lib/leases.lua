-- Leases and their expiry. A lease is apart from a trial's state: a cancelled trial keeps its slot and GPUs until
-- its processes are gone.

local Bookings = require('lib.bookings')
local Expiries = require('lib.expiries')
local Schema = require('schema')
local Store = require('lib.store')

local call, num, set = Store.call, Store.num, Store.set

local Leases = {}

local function expiry_in(job, milliseconds)
  if milliseconds > num(job.longest_lease) then set(job, {longest_lease = milliseconds}) end
  return Store.now + milliseconds
end

function Leases.renew(job, trial, milliseconds)
  call('ZADD', job.key .. ':leases', expiry_in(job, milliseconds), trial.id)
end

-- Return the expired members of a job's `:leases`, or of the `:allocations` of one of its trials.
function Leases.expired(job, key) return Expiries.passed(key, tonumber(job.longest_lease) or Expiries.LONGEST_LEASE) end

function Leases.allocation(trial, rank) return Store.record(trial.key .. ':allocation:' .. rank, tonumber(rank)) end

function Leases.allocations(trial)
  local allocations = {}
  for i = 1, #cjson.decode(trial.gang) do allocations[i] = Leases.allocation(trial, i - 1) end
  return allocations
end

local function expire_with_earliest_allocation(job, trial)
  local expiry = call('ZRANGE', trial.key .. ':allocations', 0, 0, 'WITHSCORES')[2]
  if expiry then call('ZADD', job.key .. ':leases', expiry, trial.id) end
end

function Leases.renew_allocation(job, trial, allocation, milliseconds)
  call('ZADD', trial.key .. ':allocations', expiry_in(job, milliseconds), allocation.id)
  expire_with_earliest_allocation(job, trial)
end

-- Note that an allocation's rank has left. It stays booked until the whole gang has.
function Leases.vacate(job, trial, allocation)
  set(allocation, {token = Schema.VACATED})
  call('ZREM', trial.key .. ':allocations', allocation.id)
  expire_with_earliest_allocation(job, trial)
end

-- Return the records that have a leased trial's bookings: its allocations, or else the trial itself.
function Leases.bookings(trial) return trial.gang and Leases.allocations(trial) or {trial} end

-- Return the trial or the allocation that a worker's command names, or nil if the worker has lost its lease.
function Leases.held(trial, args)
  local booking = trial
  if trial.gang then booking = Leases.allocation(trial, args.rank) end
  return booking and booking.token == args.token and booking or nil
end

-- See LeaseStatus in model/lease.py.
function Leases.status(trial)
  if trial.state ~= 'running' or trial.ending then return 'cancelled' end
  if trial.score then return 'done' end
  if trial.halted then return 'stopped' end
  if trial.preempted then return 'preempted' end -- before a suspension, whose moment the worker may choose
  return trial.suspending and 'suspended' or 'keep'
end

function Leases.release(job, trial)
  for _, booking in ipairs(Leases.bookings(trial)) do
    Bookings.unbook(booking)
    if trial.gang then call('DEL', booking.key) end
  end
  if trial.gang then
    call('DEL', trial.key .. ':allocations')
    local exchange = 1 -- ranks make their exchanges in order, so the numbers have no gap
    while call('DEL', trial.key .. ':exchange:' .. exchange) == 1 do exchange = exchange + 1 end
    set(trial, {gang = false, unclaimed = false, ending = false, score = false})
  end
  call('ZREM', job.key .. ':leases', trial.id)
  if trial.preempted then call('SREM', 'nasq:preempted', job.id .. ':' .. trial.id) end
  set(trial, {
    token = false, preempted = false,
    holder = false, gpus = false, shares = false, gpu_model = false, cpu_slot = false, machine = false, trains = false,
    pools = false,
  })
end

return Leases
