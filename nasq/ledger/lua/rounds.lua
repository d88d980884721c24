-- Rounds. One opens in the call that counts its completion, so that its top N is fixed once.

local function open_round(job)
  local round = {id = add(job, 'rounds', 1)}
  round.key = job.key .. ':round:' .. round.id
  local top, promoted, trials = ranked(job, 'search', 0, num(job.top) - 1), {}, {}
  for _, id in ipairs(top) do
    local source = get_trial(job, id)
    if not source.train_trial then
      table.insert(promoted, id)
      table.insert(trials, new_train_trial(job, source, round.id).id)
    end
  end
  set(job, {last_round_after = job.completions})
  set(round, {
    after = job.completions, state = #trials > 0 and 'waiting' or 'closed',
    top = table.concat(top, ' '), promoted = table.concat(promoted, ' '), trials = table.concat(trials, ' '),
  })
  if #trials > 0 then call('ZADD', job.key .. ':rounds', round.id, round.id) end
end

local function current_round(job)
  local number = call('ZRANGE', job.key .. ':rounds', 0, 0)[1]
  return number and get_round(job, number)
end

local function unended_trials(job, round)
  local trials = {}
  for _, id in ipairs(numbers(round.trials)) do
    local trial = get_trial(job, id)
    if not has_ended(trial) then table.insert(trials, trial) end
  end
  return trials
end

-- To waiting, closed or cancelled. A chord that did not close its round leaves keys to remove.
local function move_round(job, round, state, closed_by)
  if round.state == 'training' and closed_by ~= 'chord' then table.insert(outbox.dropped_chords, round.chord) end
  set(round, {state = state, closed_by = closed_by or false})
  if state == 'waiting' then
    call('ZADD', job.key .. ':rounds', round.id, round.id)
  else
    call('ZREM', job.key .. ':rounds', round.id)
  end
end

local function fire_round(job, round)
  set(round, {state = 'training', chord = job.id .. '-round-' .. round.id .. '-' .. add(round, 'firings', 1)})
  local header = {}
  for i, trial in ipairs(unended_trials(job, round)) do
    set(trial, {chord = round.chord, index = i - 1})
    header[i] = delivery(job, trial)
  end
  outbox.chord = {job = job.id, fleet = job.fleet, round = round.id, id = round.chord, header = header}
end

local function skip_if_superseded(job, source_id)
  local source = source_id and get_trial(job, source_id)
  local trial = source and source.train_trial and get_trial(job, source.train_trial)
  if trial and trial.round and trial.state == 'queued' and not trial.attempts and not trial.by_hand then
    end_trial(job, trial, 'cancelled', 'superseded: search trial ' .. source.id .. ' left the top ' .. job.top)
    answer_header(job, trial)
  end
end
