-- The commands that confirm a job's finalists. See lib/finalists.lua.

local Deliveries = require('lib.deliveries')
local Finalists = require('lib.finalists')
local Jobs = require('lib.jobs')
local Secrets = require('lib.secrets')
local Stages = require('lib.stages')
local Store = require('lib.store')
local Trainings = require('lib.trainings')

local Confirmation = {}

local function why_not_begin(job)
  if not Stages.promoted(job) then return 'has no train stage' end
  if job.state == 'running' then return 'is still running; let it end, or cancel it first' end
  if not Finalists.can_be_chosen(job) then return 'has no succeeded train trial of its current version to confirm' end
end

-- Begin a confirmation of a job that has ended. A job that is not active moves to the caller's fleet.
-- Input: job, seeds, fleet, secrets    Refused: if the job is running, or has nothing to confirm
function Confirmation.begin(job, args)
  local refused = why_not_begin(job)
  if refused then return {refused = refused} end
  if not Jobs.is_active(job) then Store.set(job, {fleet = args.fleet}) end
  Secrets.store(job, args.secrets)
  Store.set(job, {asked_seeds = args.seeds})
  Finalists.begin(job, args.seeds)
  Trainings.train_baseline(job, true)
  Deliveries.enter_fleet(job)
  Jobs.settle(job)
end

-- Read what the finalists are ranked from. It takes longer with the number of train trials.
-- Input: job    Output: see Contest in commands/confirmation.py
function Confirmation.read(job)
  local earlier = {}
  for i, finalist in ipairs(Finalists.stored(job)) do earlier[i] = finalist.search_trial end
  return {
    trained = Finalists.trained(job), earlier = earlier, is_chosen = job.finalists ~= nil and not job.finalists_outdated,
    seeds = job.confirming, stamp = job.confirming and Finalists.stamp(job),
  }
end

-- Store a decision, unless another came first or a trial has ended since it was read.
-- Input: job, stamp; finalists and verdict, as JSON; winner, a train trial; repeats, each {search_trial, replicate}
function Confirmation.decide(job, args)
  if Finalists.need_a_decision(job) and args.stamp == Finalists.stamp(job) then Finalists.decide(job, args) end
  Jobs.settle(job)
end

return Confirmation
