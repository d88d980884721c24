-- Early stopping, by asynchronous successive halving. A search trial is judged once at each rung, against
-- those that got there before it. `halted` on a trial says why it must stop; `rungs` on the job lists them.

local function rung_key(job, rung) return job.key .. ':rung:' .. rung end

-- Returns the highest of the climb's marks that is new.
local function note_climb(job, trial, climb)
  local highest
  for _, mark in ipairs(climb.marks) do
    if not holds(words(job.rungs), mark.rung) then
      set(job, {rungs = (job.rungs or '') .. ' ' .. mark.rung})
    end
    if call('ZADD', rung_key(job, mark.rung), 'NX', mark.score, trial.id) == 1 then highest = mark end
  end
  call(climb.doubtful and 'SADD' or 'SREM', job.key .. ':doubtful', trial.id)
  if num(climb.step) > num(job.furthest_step) then set(job, {furthest_step = climb.step}) end
  return highest
end

-- A trial that has come as far as any other may be at its end, where stopping it would save nothing.
local function judge_climb(job, trial, climb, mark)
  if trial.halted or num(climb.step) >= num(job.furthest_step) then return end
  local key = rung_key(job, mark.rung)
  local count, better = call('ZCARD', key), call('ZCOUNT', key, '-inf', '(' .. mark.score)
  for _, id in ipairs(call('SMEMBERS', job.key .. ':doubtful')) do
    local score = tonumber(id) ~= trial.id and call('ZSCORE', key, id)
    if score then
      count, better = count - 1, better - (tonumber(score) < tonumber(mark.score) and 1 or 0)
    end
  end
  local places = math.ceil(count / climb.factor)
  if count >= climb.factor and better >= places then
    set(trial, {
      halted = 'stopped early: at step ' .. mark.step .. ' it ranked ' .. (better + 1) .. ' of ' .. count
        .. ', and only the best ' .. places .. ' could go on',
    })
  end
end

-- Networks that are too large, for a limit or for memory, tend to score well. They must not set the pace.
local function end_climb(job, trial)
  if not job.rungs then return end
  call('SREM', job.key .. ':doubtful', trial.id)
  if trial.state == 'succeeded' or trial.state == 'stopped' then return end
  for _, rung in ipairs(words(job.rungs)) do call('ZREM', rung_key(job, rung), trial.id) end
end

local function clear_rungs(job)
  for _, rung in ipairs(words(job.rungs)) do call('UNLINK', rung_key(job, rung)) end
  call('UNLINK', job.key .. ':doubtful')
  set(job, {rungs = false, furthest_step = false})
end
