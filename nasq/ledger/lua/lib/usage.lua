-- The time for which attempts hold slots and GPUs. A trial and its job keep the sums over the attempts that have
-- ended, in seconds.

local Store = require('lib.store')

local call, num = Store.call, Store.num

local Usage = {}

local function seconds_since(started_at) return started_at and math.max(Store.now - started_at, 0) / 1000 or 0 end

local replicas = {} -- by resource request, so that each is decoded once

-- Return the seconds, slot seconds and GPU seconds of a trial's current attempt so far.
local function of_attempt(started_at, running_with, running_gpus)
  if not started_at then return 0, 0, 0 end
  replicas[running_with] = replicas[running_with] or cjson.decode(running_with).replicas or 1
  local seconds = seconds_since(started_at)
  return seconds, seconds * replicas[running_with], seconds * num(running_gpus)
end

-- Add the attempt that is ending to the sums.
function Usage.add_attempt(job, trial)
  local seconds, slot_seconds, gpu_seconds = of_attempt(trial.attempt_at, trial.running_with, trial.running_gpus)
  Store.set(trial, {seconds = num(trial.seconds) + seconds})
  Store.set(job, {slot_seconds = num(job.slot_seconds) + slot_seconds, gpu_seconds = num(job.gpu_seconds) + gpu_seconds})
end

-- Return how long a trial has run, with the attempt that is under way.
function Usage.seconds(trial) return num(trial.seconds) + seconds_since(trial.attempt_at) end

-- Return a job's {slot_hours, gpu_hours}, with the attempts that are under way, and the {gpus} that those hold.
-- It takes longer with their number.
function Usage.of_job(job)
  local slots, gpus, held = num(job.slot_seconds), num(job.gpu_seconds), 0
  for _, id in ipairs(Store.members(job.key .. ':leases')) do
    local attempt = call('HMGET', job.key .. ':trial:' .. id, 'attempt_at', 'running_with', 'running_gpus')
    local _, slot_seconds, gpu_seconds = of_attempt(unpack(attempt))
    slots, gpus, held = slots + slot_seconds, gpus + gpu_seconds, held + num(attempt[3])
  end
  return {slot_hours = slots / 3600, gpu_hours = gpus / 3600, gpus = held}
end

return Usage
