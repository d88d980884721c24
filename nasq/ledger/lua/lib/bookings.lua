-- The slots and GPUs that trials hold. A trial of one replica has its booking on itself, and a gang on its
-- allocations. scheduling/bookings.py decides how much of a GPU a replica books, and how much may be booked in all.
--
-- What a replica wants is {worker, gpus, pools, neighbours}. Each of `gpus` is {id, share, limit}. Each of `pools`,
-- its cores and its memory, is {id, amount, limit}. An exclusive replica has `neighbours`: the ids of all workers of
-- its machine.

local Outbox = require('lib.outbox')
local Store = require('lib.store')

local call, num, tally = Store.call, Store.num, Store.tally

local WHOLE_GPU = 1e9

local Bookings = {}

local function is_limited(wanted) return wanted.worker.cpu_slots ~= nil and #wanted.gpus == 0 end

-- Whether all the replicas of one trial fit at once.
function Bookings.fit(replicas)
  local totals = {}
  local function has_room(key, field, amount, limit)
    local name = key .. ' ' .. field
    totals[name] = (totals[name] or num(call('HGET', key, field))) + amount
    return totals[name] <= limit
  end
  for _, wanted in ipairs(replicas) do
    local worker = wanted.worker
    if not has_room('nasq:busy', worker.id, 1, worker.slots) then return false end
    if is_limited(wanted) and not has_room('nasq:busy:cpu', worker.id, 1, worker.cpu_slots) then return false end
    if call('HEXISTS', 'nasq:exclusive', worker.kernel) == 1 then return false end
    for _, neighbour in ipairs(wanted.neighbours or {}) do
      if call('HEXISTS', 'nasq:busy', neighbour) == 1 then return false end
    end
    for _, gpu in ipairs(wanted.gpus) do
      if not has_room('nasq:gpus', gpu.id, gpu.share, gpu.limit) then return false end
    end
    for _, pool in ipairs(wanted.pools or {}) do
      if not has_room('nasq:pools', pool.id, pool.amount, pool.limit) then return false end
    end
  end
  return true
end

-- Book a slot and GPUs, and note that on `record`, a trial or an allocation. `trains` is `Stages.stays_long`.
function Bookings.book(record, wanted, trains)
  local ids, shares, worker = {}, {}, wanted.worker
  for i, gpu in ipairs(wanted.gpus) do
    ids[i], shares[i] = gpu.id, gpu.share
    tally('nasq:gpus', gpu.id, gpu.share)
  end
  local pools = {}
  for _, pool in ipairs(wanted.pools or {}) do
    pools[pool.id] = pool.amount
    tally('nasq:pools', pool.id, pool.amount)
  end
  tally('nasq:busy', worker.id, 1)
  if is_limited(wanted) then tally('nasq:busy:cpu', worker.id, 1) end
  if trains then tally('nasq:busy:train', worker.id, 1) end
  if wanted.neighbours then tally('nasq:exclusive', worker.kernel, 1) end
  Store.set(record, {
    holder = worker.id, gpus = cjson.encode(ids), shares = cjson.encode(shares), gpu_model = wanted.accelerator,
    cpu_slot = is_limited(wanted) and 1, machine = wanted.neighbours and worker.kernel, trains = trains and 1 or false,
    pools = next(pools) and cjson.encode(pools),
  })
end

-- Describe what a record holds; see Booking in model/fleet.py.
function Bookings.describe(record)
  local shares, amounts = {}, cjson.decode(record.shares)
  for i, id in ipairs(cjson.decode(record.gpus)) do shares[id] = amounts[i] end
  local pools = record.pools and cjson.decode(record.pools)
  return {worker = record.holder, shares = shares, pools = pools, exclusive = record.machine ~= nil}
end

-- Let other trials onto a record's machine.
function Bookings.share_machine(record)
  if not record.machine then return end
  tally('nasq:exclusive', record.machine, -1)
  Store.set(record, {machine = false})
  Outbox.place = Store.exists('nasq:pending')
end

function Bookings.unbook(record)
  local held = Bookings.describe(record)
  for id, share in pairs(held.shares) do tally('nasq:gpus', id, -share) end
  for id, amount in pairs(held.pools or {}) do tally('nasq:pools', id, -amount) end
  tally('nasq:busy', record.holder, -1)
  if record.cpu_slot then tally('nasq:busy:cpu', record.holder, -1) end
  if record.trains then tally('nasq:busy:train', record.holder, -1) end
  if record.machine then tally('nasq:exclusive', record.machine, -1) end
  Outbox.place = Store.exists('nasq:pending')
end

-- Return how many GPUs these records hold together. A share counts as that share.
function Bookings.gpu_count(records)
  local sum = 0
  for _, record in ipairs(records) do
    for _, share in ipairs(cjson.decode(record.shares)) do sum = sum + share end
  end
  return sum / WHOLE_GPU
end

return Bookings
