-- Leases, and the slots and GPUs that they book. A lease is apart from a trial's state: a cancelled trial keeps
-- its GPUs until its processes are gone. A trial of one replica has its booking on itself, and a gang on its
-- allocations.

local Expiries = require('lib.expiries')
local Outbox = require('lib.outbox')
local Schema = require('schema')
local Store = require('lib.store')

local call, num, set = Store.call, Store.num, Store.set

local LONGEST_LEASE = 3600000 -- that NASQ_LEASE_SECONDS allows

local Leases = {}

-- Whether these `{worker, gpus}` all fit at once. `capacity` is the milli-GPUs of a whole GPU.
function Leases.fit(allocations, milli_gpu, capacity)
  local busy, loads = {}, {}
  for _, wanted in ipairs(allocations) do
    local id = wanted.worker.id
    busy[id] = (busy[id] or num(call('HGET', 'nasq:busy', id))) + 1
    if busy[id] > wanted.worker.slots then return false end
    for _, gpu in ipairs(wanted.gpus) do
      loads[gpu] = (loads[gpu] or num(call('HGET', 'nasq:gpus', gpu))) + milli_gpu
      if loads[gpu] > capacity then return false end
    end
  end
  return true
end

-- Book a slot and GPUs, and note that on `record`, a trial or an allocation.
function Leases.book(record, wanted, milli_gpu)
  for _, gpu in ipairs(wanted.gpus) do Store.tally('nasq:gpus', gpu, milli_gpu) end
  Store.tally('nasq:busy', wanted.worker.id, 1)
  set(record, {holder = wanted.worker.id, gpus = cjson.encode(wanted.gpus), milli_gpu = milli_gpu})
end

local function unbook(record)
  for _, gpu in ipairs(cjson.decode(record.gpus)) do Store.tally('nasq:gpus', gpu, -num(record.milli_gpu)) end
  Store.tally('nasq:busy', record.holder, -1)
  Outbox.place = Store.exists('nasq:pending')
end

local function expiry_in(job, milliseconds)
  if milliseconds > num(job.longest_lease) then set(job, {longest_lease = milliseconds}) end
  return Store.now + milliseconds
end

function Leases.renew(job, trial, milliseconds)
  call('ZADD', job.key .. ':leases', expiry_in(job, milliseconds), trial.id)
end

-- Return the expired members of a job's `:leases`, or of the `:allocations` of one of its trials.
function Leases.expired(job, key) return Expiries.passed(key, tonumber(job.longest_lease) or LONGEST_LEASE) end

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

function Leases.release(job, trial)
  if trial.gang then
    for _, allocation in ipairs(Leases.allocations(trial)) do
      unbook(allocation)
      call('DEL', allocation.key)
    end
    call('DEL', trial.key .. ':allocations')
    local exchange = 1 -- ranks make their exchanges in order, so the numbers have no gap
    while call('DEL', trial.key .. ':exchange:' .. exchange) == 1 do exchange = exchange + 1 end
    set(trial, {gang = false, unclaimed = false, ending = false, score = false})
  else
    unbook(trial)
  end
  call('ZREM', job.key .. ':leases', trial.id)
  set(trial, {token = false, holder = false, gpus = false, milli_gpu = false})
end

-- Release the allocations of a gang that is still gathering, and park it. None of its processes runs yet.
function Leases.disband(job, trial)
  if trial.gate ~= Schema.Gate.GATHERING then return end
  Leases.release(job, trial)
  set(trial, {gate = Schema.Gate.PARKED})
end

return Leases
