-- A gang is a trial of several replicas. One call books all its allocations, so that no gang holds a part while it
-- waits for the rest. Its attempt starts when the last allocation is claimed, and ends when the last is vacated.
-- Each allocation has a token and an expiry of its own.

local Artifacts = require('lib.artifacts')
local Attempts = require('lib.attempts')
local Leases = require('lib.leases')
local Schema = require('schema')
local Store = require('lib.store')

local num, set = Store.num, Store.set

local Gangs = {}

-- Claim one allocation. The worker asks again until the whole gang has gathered.
function Gangs.claim(job, trial, args)
  local allocation = Leases.allocation(trial, args.rank)
  if not allocation or allocation.holder ~= args.worker.id or (allocation.token or args.token) ~= args.token then
    return {status = Attempts.trial_status(job, trial)}
  end
  Leases.renew_allocation(job, trial, allocation, args.lease_ms)
  if not allocation.token then
    set(allocation, {token = args.token})
    Artifacts.note_store(job, trial, args.worker, allocation.id)
    if Store.add(trial, 'unclaimed', -1) == 0 then
      set(trial, {ranks = math.max(num(trial.ranks), #cjson.decode(trial.gang))})
      Attempts.start(job, trial, cjson.decode(trial.gang)[1])
    end
  end
  if trial.gate == Schema.Gate.GATHERING then return {gathering = {}} end
  local lease = Attempts.lease(job, trial, allocation)
  lease.rank, lease.gang = allocation.id, trial.gang
  return {lease = lease}
end

-- Note one rank's result. Of those that stop the gang, the highest precedence stands, and of equals the earliest.
function Gangs.note_result(trial, result)
  if result.score then set(trial, {score = result.score, other_scores = result.other_scores}) end
  if result.precedence == 0 then return end
  result.at = Store.now - num(result.ago_ms)
  local old = trial.ending and cjson.decode(trial.ending)
  if not old or result.precedence > old.precedence or (result.precedence == old.precedence and result.at < old.at) then
    set(trial, {ending = cjson.encode(result)})
  end
end

-- Vacate an allocation with its rank's result, and end the attempt if that rank was the last.
function Gangs.leave(job, trial, allocation, result)
  Gangs.note_result(trial, result)
  Leases.vacate(job, trial, allocation)
  if Store.exists(trial.key .. ':allocations') then return end
  local success = trial.score
    and {cause = 'succeeded', state = 'succeeded', score = trial.score, other_scores = trial.other_scores}
  local whole = trial.ending and cjson.decode(trial.ending) or success or {cause = 'cancelled', state = 'queued'}
  Attempts.finish(job, trial, whole)
end

-- Return the allocations that have expired, the earliest first.
function Gangs.expired(job, trial)
  local expired = {}
  for i, rank in ipairs(Leases.expired(job, trial.key .. ':allocations')) do
    expired[i] = Leases.allocation(trial, rank)
  end
  return expired
end

return Gangs
