-- Rounds. The call that counts a completion only notes that a round opens after it. That fixes the round, since
-- completions are never changed or reordered. The caller then chooses its top, in policies/promotion.py.

local Deliveries = require('lib.deliveries')
local Outbox = require('lib.outbox')
local Stages = require('lib.stages')
local Store = require('lib.store')
local Trainings = require('lib.trainings')
local Trials = require('lib.trials')

local call, set = Store.call, Store.set

local Rounds = {}

-- Open a round after the latest completion.
function Rounds.open(job)
  call('RPUSH', job.key .. ':undecided', job.completions .. ' ' .. Stages.promoted(job).parallel)
  set(job, {last_round_after = job.completions})
end

-- Whether a top must be chosen, for a round or for a vacancy.
function Rounds.any_undecided(job)
  return job.frequency ~= nil and (job.vacancies ~= nil or Store.exists(job.key .. ':undecided'))
end

-- Return the rounds whose top is not yet chosen, oldest first, as `{number, after, size}`.
function Rounds.undecided(job)
  local rounds = {}
  for i, entry in ipairs(call('LRANGE', job.key .. ':undecided', 0, -1)) do
    local after, size = unpack(Store.words(entry))
    rounds[i] = {number = Store.num(job.rounds) + i, after = after, size = size}
  end
  return rounds
end

-- Store the top of the oldest undecided round. Each trial in it that needs a training gets one. Returns the round.
function Rounds.decide(job, top)
  local after = Store.words(call('LPOP', job.key .. ':undecided'))[1]
  local round = {id = Store.add(job, 'rounds', 1)}
  round.key = job.key .. ':round:' .. round.id
  if Store.num(job.reviewed) > tonumber(after) then set(job, {reviewed = after}) end -- these trials were not seen
  local promoted, children = {}, {}
  for place, id in ipairs(top) do
    local parent = Store.trial(job, id)
    if not Trainings.of_top(job, parent, place) then
      table.insert(promoted, id)
      table.insert(children, Trainings.create(job, parent, round.id).id)
    end
  end
  set(round, {
    after = after, state = #children > 0 and 'waiting' or 'closed',
    top = table.concat(top, ' '), promoted = table.concat(promoted, ' '), trials = table.concat(children, ' '),
  })
  if #children > 0 then call('ZADD', job.key .. ':rounds', round.id, round.id) end
  return round
end

-- Return the oldest round that is waiting or training, or nil.
function Rounds.current(job)
  local number = call('ZRANGE', job.key .. ':rounds', 0, 0)[1]
  return number and Store.round(job, number)
end

-- Return the current round if it can fire now, or nil.
function Rounds.ready(job)
  local round = job.state == 'running' and not job.paused and Rounds.current(job)
  return round and round.state == 'waiting' and round or nil
end

function Rounds.unended_trials(job, round)
  local trials = {}
  for _, id in ipairs(Store.words(round.trials)) do
    local trial = Store.trial(job, id)
    if not Trials.has_ended(trial) then table.insert(trials, trial) end
  end
  return trials
end

-- Make a round waiting, closed or cancelled. A chord that did not close its round leaves keys to remove.
function Rounds.move(job, round, state, closed_by)
  if round.state == 'training' and closed_by ~= 'chord' then table.insert(Outbox.dropped_chords, round.chord) end
  set(round, {state = state, closed_by = closed_by or false})
  if state == 'waiting' then
    call('ZADD', job.key .. ':rounds', round.id, round.id)
  else
    call('ZREM', job.key .. ':rounds', round.id)
  end
end

-- Send the trials of the next round as a chord, if that round can fire.
function Rounds.fire(job)
  local round = Rounds.ready(job)
  if not round then return end
  local chord = job.id .. '-round-' .. round.id .. '-' .. Store.add(round, 'firings', 1)
  set(round, {state = 'training', chord = chord})
  local header = {}
  for i, trial in ipairs(Rounds.unended_trials(job, round)) do
    set(trial, {chord = chord, index = i - 1})
    header[i] = Deliveries.prepare(job, trial)
  end
  Outbox.chord = {job = job.id, fleet = job.fleet, round = round.id, chord = chord, header = header}
end

function Rounds.may_supersede(trial)
  return trial.round and trial.state == 'queued' and not trial.attempts and not trial.by_hand
end

-- Return the review that is due, or nil; see Review in model/rounds.py. One is due after each completion.
function Rounds.due_review(job)
  if not job.skip_superseded or Store.num(job.reviewed) >= Store.num(job.completions) then return nil end
  local stage = Stages.promoted(job)
  if job.state ~= 'running' or Trials.count(job, stage, 'queued') == 0 then return nil end
  return {after = job.completions, rounds = Store.num(job.rounds), size = stage.parallel, revision = job.revision}
end

return Rounds
