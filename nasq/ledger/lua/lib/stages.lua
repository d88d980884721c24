-- A job's stages, which encoding.py stores as a JSON list, and the resources that a trial asks for.
--
-- A stage is {name, source, priority, urgent_priority, parallel, max_attempts, resources}. Its `source` of
-- architectures is "sampler", "promotion", "proposal" or "request"; see spec/stages.py.
-- Resources are {queue, carrier, replicas, gpus, needs_scheduler, request}:
-- `carrier` is its shared Celery queue, `gpus` is how many each replica runs on, `needs_scheduler` says that no
-- worker may take the trial from that queue, and `request` is JSON for the scheduler.

local Store = require('lib.store')

local Stages = {}

local decoded = {}

function Stages.all(job)
  decoded[job.stages] = decoded[job.stages] or cjson.decode(job.stages)
  return decoded[job.stages]
end

local function find(job, field, value)
  for _, stage in ipairs(Stages.all(job)) do
    if stage[field] == value then return stage end
  end
end

function Stages.named(job, name) return find(job, 'name', name) end

function Stages.of(job, trial) return find(job, 'name', trial.stage) end

-- Return the stage whose trials the sampler proposes. Their ends are the job's completions.
function Stages.sampled(job) return find(job, 'source', 'sampler') end

-- Return the stage that measures each proposal before it gets a sampled trial, or nil if the job has none.
function Stages.measuring(job) return find(job, 'source', 'proposal') end

-- Return the stage that measures models when running trials ask for it, or nil if the job has none.
function Stages.on_request(job) return find(job, 'source', 'request') end

-- Return the stage in which a proposal gets its first trial.
function Stages.first(job) return Stages.measuring(job) or Stages.sampled(job) end

-- Return the stage to which rounds promote, or nil if the job has none.
function Stages.promoted(job) return find(job, 'source', 'promotion') end

function Stages.is_sampled(job, trial) return Stages.of(job, trial).source == 'sampler' end

-- Whether a trial may hold its slot for long: a train trial, or a trainer that waits for its model to be measured.
function Stages.stays_long(job, trial) return trial.parent or (Stages.on_request(job) and not trial.asker) end

-- Return a trial's measure trial if that has succeeded, or nil.
function Stages.measurement(job, trial)
  local measurement = trial.measurement and Store.trial(job, trial.measurement)
  return measurement and measurement.state == 'succeeded' and measurement or nil
end

-- Return the trial's own resources, or else its stage's.
function Stages.resources(job, trial)
  return trial.resources and cjson.decode(trial.resources) or Stages.of(job, trial).resources
end

-- Lower goes first, in Celery's queues and in the pending queue.
function Stages.priority(job, trial)
  local stage = Stages.of(job, trial)
  return (trial.by_hand or trial.attempts) and stage.urgent_priority or stage.priority
end

return Stages
