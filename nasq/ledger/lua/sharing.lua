-- Jobs share the workers. A queue is first come, first served, so the worker that reads a message first
-- sees whether another job has the better right to its slot: the one that holds fewer slots for that stage,
-- or else the one whose last trial started earlier.

local LOOK_AHEAD = 64

local function slots_held(job, stage) return num(job[stage .. ':running']) * num(job[stage .. '_replicas']) end

local function last_start(job, stage) return num(job[stage .. '_last_start']) end

-- Its first trial whose message waits in a shared queue. Those before that are about to get slots.
local function contender(job, stage)
  local slots = slots_held(job, stage)
  for _, id in ipairs(call('ZRANGE', due_key(job, stage), 0, LOOK_AHEAD - 1)) do
    local trial = get_trial(job, id)
    if trial.sent_to == trial.queue and not trial.in_line then return {job = job, trial = trial, slots = slots} end
    slots = slots + 1
  end
end

local function goes_before(one, other, stage)
  if one.slots ~= other.slots then return one.slots < other.slots end
  return last_start(one.job, stage) < last_start(other.job, stage)
end

-- Whether a queue's messages reach this worker. Those for a named accelerator come through `nasq.TOOL.gpu`.
local function reads(worker, queue)
  return holds(worker.queues, string.match(queue, '%.cpu$') and queue or string.match(queue, '^.*%.') .. 'gpu')
end

local function better_right(job, trial, worker)
  local stage, best = trial.stage, nil
  for _, id in ipairs(call('SMEMBERS', 'nasq:active')) do
    local other = id ~= job.id and call('EXISTS', 'nasq:job:' .. id .. ':due:' .. stage) == 1 and get_job(id)
    if other and other.fleet == job.fleet and reads(worker, other[stage .. '_queue']) then
      local next_up = contender(other, stage)
      if next_up and (not best or goes_before(next_up, best, stage)) then best = next_up end
    end
  end
  if not best then return nil end
  local own = not trial.in_line and contender(job, stage) or {job = job, slots = slots_held(job, stage)}
  return goes_before(best, own, stage) and best or nil
end

-- True if the trial has given way, and is sent again. One that has run before never does.
local function give_way(job, trial, worker)
  if trial.attempts or (trial.sent_to ~= trial.queue and not trial.in_line) then return false end
  local rival = better_right(job, trial, worker)
  if not rival then return false end
  table.insert(outbox.withdrawn, {job = rival.job.id, fleet = job.fleet, trial = rival.trial.id, queue = rival.trial.queue})
  if trial.in_line then -- the line has the same order, so the rival need only join it
    park(rival.job, rival.trial)
    outbox.place = true
    return false
  end
  for _, message in ipairs({delivery(rival.job, rival.trial, worker.own_queue), delivery(job, trial)}) do
    message.turn = message.job == job.id and 'next' or 'now'
    table.insert(outbox.deliveries, message)
  end
  return true
end
