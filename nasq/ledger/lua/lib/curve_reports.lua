-- What a worker reports for early stopping by a model: a trial's thinned curve, and what its restart has shown.
-- The trial may be a `Store.part`; see lib/progress.lua.

local Store = require('lib.store')

local set = Store.set

local MOST_RESTARTS = 9
local RESTARTS_THAT_PROVE = 2 -- one trial may have a damaged checkpoint

local CurveReports = {}

-- Store a trial's curve; see CurveReport in policies/thinned_curve.py. `has_succeeded` says that it is whole.
function CurveReports.note(job_id, trial, curve, has_succeeded)
  set(trial, {
    curve = curve.points, curve_step = curve.step, curve_seconds = curve.seconds,
    has_checkpoint = curve.has_checkpoint and 1,
  })
  if curve.repeats_steps then Store.call('HSETNX', 'nasq:job:' .. job_id, 'repeats_steps', 1) end
  if has_succeeded then
    local job = Store.job(job_id)
    if tonumber(curve.step) < (tonumber(job.shortest_length) or math.huge) then
      set(job, {shortest_length = curve.step})
    end
  end
  local awaits_decision = trial.state == 'running' and not trial.halted and not trial.suspending
  if curve.is_due and awaits_decision and tonumber(curve.step) ~= tonumber(trial.judged_step) then
    require('lib.suspensions').note_due(Store.job(job_id), trial)
  end
end

-- Return the job's latest restarts, with what an attempt has now shown in place of what it had shown before.
local function with_restart(job, name, restart)
  local restarts = {}
  for _, each in ipairs(cjson.decode(job.restarts or '[]')) do
    if each.name ~= name then table.insert(restarts, each) end
  end
  table.insert(restarts, {name = name, seconds = restart.seconds, began_again = restart.began_again})
  if #restarts > MOST_RESTARTS then table.remove(restarts, 1) end
  return restarts
end

-- Add a restart to what is known of its job; see Restart in policies/restarts.py. The cost is a median, since a
-- worker's first trial also waits for its libraries to load.
function CurveReports.note_restart(job, trial, restart)
  local restarts = with_restart(job, trial.id .. ':' .. trial.attempts, restart)
  local costs, began_again, resumed = {}, 0, 0
  for _, each in ipairs(restarts) do
    if each.seconds then table.insert(costs, each.seconds) end
    if each.began_again then began_again = began_again + 1 end
    if each.began_again == false then resumed = resumed + 1 end
  end
  table.sort(costs)
  set(job, {restarts = cjson.encode(restarts), restart_seconds = costs[math.ceil(#costs / 2)]})
  if began_again >= RESTARTS_THAT_PROVE and began_again > resumed then set(job, {begins_again = 1}) end
end

return CurveReports
