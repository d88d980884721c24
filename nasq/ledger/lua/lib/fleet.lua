-- The workers and coordinators, and the snapshot on which the scheduler decides.

local Bookings = require('lib.bookings')
local Deliveries = require('lib.deliveries')
local Expiries = require('lib.expiries')
local Tallies = require('lib.tallies')
local Leases = require('lib.leases')
local Pending = require('lib.pending')
local Schema = require('schema')
local Stages = require('lib.stages')
local Store = require('lib.store')

local call = Store.call

local Fleet = {}

-- Give the roster a new version, which also differs from any that Redis has lost by coming back from an older copy.
function Fleet.note_change(change)
  local old = call('HGET', 'nasq:members:roster', 'version') or ''
  call('HSET', 'nasq:members:roster', 'version', redis.sha1hex(old .. Store.now .. change))
end

function Fleet.is_draining(worker) return call('SISMEMBER', 'nasq:members:draining', worker.name) == 1 end

function Fleet.takes_trials(worker)
  return Store.num(call('ZSCORE', 'nasq:members:expiry', worker.id)) > Store.now and not Fleet.is_draining(worker)
end

-- Describe what each replica of a leased trial holds.
function Fleet.bookings_of(job, trial)
  local bookings = {}
  for i, record in ipairs(Leases.bookings(trial)) do
    bookings[i] = Bookings.describe(record)
    bookings[i].job_priority = job.priority
  end
  return bookings
end

-- See PendingTrial in model/fleet.py. `parked` is how many trials of its job and stage are in the pending queue.
local function describe_pending(job, trial, parked)
  local stage = Stages.of(job, trial)
  local on_their_way = call('ZCARD', Deliveries.due_key(job, stage.name)) - parked
  local described = {
    job = job.id, fleet = job.fleet, trial = trial.id, priority = Stages.priority(job, trial), job_priority = job.priority,
    request = Stages.resources(job, trial).request, kind = trial.pending, times_alone = trial.times_alone,
    needs_largest_gpu = trial.needs_largest_gpu, has_run = trial.attempts ~= nil,
    is_parked = trial.gate == Schema.Gate.PARKED and not trial.token, -- a cancelled attempt may still be stopping
    slots_held = (Store.num(job[stage.name .. ':running']) + on_their_way) * stage.resources.replicas,
    last_start = job[stage.name .. '_last_start'], tallies = Tallies.blamed(job, stage.name),
  }
  if trial.failed_on then
    described.failed_on, described.failed_ago = trial.failed_on, (Store.now - trial.failed_at) / 1000
    described.tallies = Tallies.of_stage(job, stage.name)
  end
  return described
end

local function add_pending(snapshot, most)
  for _, name in ipairs(call('SMEMBERS', 'nasq:preempted')) do
    for _, booking in ipairs(Fleet.bookings_of(Store.job_and_trial(name))) do
      table.insert(snapshot.preempted, booking)
    end
  end
  -- Each preempted trial may be leaving room for one more pending trial.
  local heads, counts = Pending.heads(most + #snapshot.preempted)
  for i, head in ipairs(heads) do
    snapshot.pending[i] = describe_pending(head.job, head.trial, counts[head.job.id .. ' ' .. head.trial.stage])
    snapshot.pending[i].has_more_behind = head.has_more_behind
  end
end

-- See FleetSnapshot in model/fleet.py. The members are left out if the caller has their `known_version`. With
-- `most_pending`, it has that many pending trials of each kind. It takes longer with the fleet's size.
function Fleet.snapshot(known_version, most_pending)
  local version, longest_lease = unpack(call('HMGET', 'nasq:members:roster', 'version', 'longest_lease'))
  local snapshot = {
    version = version or '', pending = {}, preempted = {},
    expired = Expiries.passed('nasq:members:expiry', tonumber(longest_lease) or Expiries.LONGEST_LEASE),
    busy = call('HGETALL', 'nasq:busy'), busy_without_gpus = call('HGETALL', 'nasq:busy:cpu'),
    loads = call('HGETALL', 'nasq:gpus'), foreign = call('HGETALL', 'nasq:members:foreign'),
    exclusive = call('HGETALL', 'nasq:exclusive'), busy_training = call('HGETALL', 'nasq:busy:train'),
    pools = call('HGETALL', 'nasq:pools'),
  }
  if version ~= known_version then
    snapshot.members, snapshot.draining = call('HVALS', 'nasq:members'), call('SMEMBERS', 'nasq:members:draining')
  end
  if most_pending then add_pending(snapshot, most_pending) end
  return snapshot
end

return Fleet
