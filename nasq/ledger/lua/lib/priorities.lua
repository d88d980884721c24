-- The priorities of jobs. Celery's queues know nothing of them, so a job that outranks another sends its trials
-- through the pending queue.

local Store = require('lib.store')

local call, num = Store.call, Store.num

local Priorities = {}

local outranking = {} -- found once a call for each job

-- Whether an active job has a lower priority than this one.
function Priorities.outranks_another(job)
  if outranking[job.id] == nil then
    outranking[job.id] = false
    for _, id in ipairs(call('SMEMBERS', 'nasq:active')) do
      if id ~= job.id and num(call('HGET', 'nasq:job:' .. id, 'priority')) < num(job.priority) then
        outranking[job.id] = true
        break
      end
    end
  end
  return outranking[job.id]
end

-- Return the active jobs that outrank another.
function Priorities.outranking_jobs()
  local ids, priorities, lowest, jobs = call('SMEMBERS', 'nasq:active'), {}, math.huge, {}
  for i, id in ipairs(ids) do
    priorities[i] = num(call('HGET', 'nasq:job:' .. id, 'priority'))
    lowest = math.min(lowest, priorities[i])
  end
  for i, id in ipairs(ids) do
    if priorities[i] > lowest then table.insert(jobs, Store.job(id)) end
  end
  return jobs
end

return Priorities
