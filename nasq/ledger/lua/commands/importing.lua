-- The command that stores trials which have run outside nasq, as a job that has ended.

local Configuration = require('lib.configuration')
local Stages = require('lib.stages')
local Store = require('lib.store')
local Trials = require('lib.trials')

local add, call, set = Store.add, Store.call, Store.set

local Importing = {}

local function add_trial(job, given)
  local id = add(job, 'trials', 1)
  local trial, stage = Store.new(job.key .. ':trial:' .. id, id), Stages.sampled(job).name
  set(trial, {stage = stage, completion = add(job, 'completions', 1)})
  Trials.move(job, trial, given.state, given.fields)
  add(job, 'search_trials', 1)
  call('RPUSH', job.key .. ':completed', id)
  if given.score then call('ZADD', job.key .. ':ranking:' .. stage, given.score, Trials.ranking_member(id, id)) end
  if given.score and job.objectives then
    call('HSET', job.key .. ':contenders', id, table.concat({id, given.score, trial.other_scores}, ' '))
  end
  for point, value in pairs(given.steps) do call('HSET', trial.key .. ':steps', point, value) end
end

-- Add some trials, and first create the job if there is none. A repeated call changes nothing.
-- Input: job, configuration, trials; after, how many trials the job has already
function Importing.add_trials(job, args)
  if not job and args.after > 0 then return {missing = true} end
  if not job then
    job = Store.new('nasq:job:' .. args.job, args.job)
    set(job, {state = 'succeeded', reason = 'it was imported from Optuna', fleet = ''})
    set(job, {created_at = Store.now, started_at = Store.now, ended_at = Store.now})
    call('ZADD', 'nasq:jobs', Store.now, job.id)
    Configuration.store(job, args.configuration)
  end
  if Store.num(job.trials) ~= args.after then return end
  for _, given in ipairs(args.trials) do add_trial(job, given) end
end

return Importing
