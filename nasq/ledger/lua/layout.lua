-- The ledger is one script, joined from the files of this folder. Each call runs one of `ops`
-- atomically, on Redis's own clock, and may be repeated after a lost reply.
--
-- nasq:format                  string  the layout's version
-- nasq:jobs                    zset    every job, by when it was submitted
-- nasq:active                  set     jobs with anything left to do
-- nasq:members                 hash    workers and coordinators: id -> JSON
-- nasq:members:expiry          zset    the same ids, by when they count as gone
-- nasq:busy                    hash    worker -> slots of it that are leased
-- nasq:cards                   hash    GPU -> thousandths of it that are leased
-- nasq:parked                  zset    "JOB:TRIAL" in line for room until they start, by priority and then by time
-- nasq:discards:STORE          zset    "JOB:TRIAL" whose files a worker of that artifact store must remove, by when
-- nasq:code:DIGEST             string  a code bundle
-- nasq:code:DIGEST:jobs        set     the jobs that use it
-- nasq:job:JOB                 hash    state, limits and counters
--   :spec                      string  the job as JSON; no script reads inside users' JSON
--   :trial:T                   hash    a trial
--   :trial:T:steps             hash    "STEP METRIC" -> value
--   :trial:T:logs              hash    LOG -> its tail, "LOG:end" -> its length; LOG is ATTEMPT, or
--                                      "ATTEMPT/RANK" from rank 1 on
--   :trial:T:seats             zset    ranks of a gang that are not yet gone, by expiry
--   :trial:T:seat:RANK         hash    a seat
--   :trial:T:meeting:N         hash    RANK -> what it tells the other ranks before they launch
--   :open                      zset    trials that have not ended, by id
--   :in:STATE                  zset    the trials in a state, by id
--   :leases                    zset    trials that workers hold, by expiry; a gang's is its earliest
--   :held:LANE                 zset    trials that wait for their turn in a lane, in order
--   :released:LANE             set     trials whose turn has come and that have not ended
--   :due:STAGE                 zset    trials whose turn has come and that wait for a slot, in order
--   :resumable                 zset    cancelled trials that resuming requeues, by id
--   :retryable                 zset    failed trials that have not been retried, by id
--   :ranking:STAGE             zset    succeeded trials as "TIE_BREAK:TRIAL", best first
--   :ready                     list    "FINGERPRINT PARAMS": proposals that are not yet trials
--   :seen                      hash    fingerprint -> its newest search trial
--   :completed                 list    search trials, in the order of their completions
--   :earlier                   string  the results of a warm start, as JSON
--   :rung:STEP                 zset    search trials that have come so far, by their scores there
--   :doubtful                  set     those that have not ended, and do not yet meet every constraint
--   :round:R                   hash    a round
--   :rounds                    zset    rounds that are waiting or training, by number
--
-- Times are milliseconds. An absent field means null.

local FORMAT = 1

local call = redis.call
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local ops = {}

-- What the caller must now tell Celery. If that is lost, the reconciler works it out again.
local outbox = {deliveries = {}, dropped_chords = {}, withdrawn = {}}

local function hash(key)
  local flat, fields = call('HGETALL', key), {}
  for i = 1, #flat, 2 do fields[flat[i]] = flat[i + 1] end
  return fields
end

-- A record is a hash's fields, with its key and id. `set` and `add` write through to Redis.
local function record(key, id)
  local fields = hash(key)
  if not next(fields) then return nil end
  fields.key, fields.id = key, id
  return fields
end

-- A change to `false` removes the field.
local function set(target, changes)
  local written, removed = {}, {}
  for field, value in pairs(changes) do
    if value then
      written[#written + 1], written[#written + 2] = field, value
    elseif target[field] then
      removed[#removed + 1] = field
    end
    target[field] = value or nil
  end
  if #written > 0 then call('HSET', target.key, unpack(written)) end
  if #removed > 0 then call('HDEL', target.key, unpack(removed)) end
end

local function num(value) return tonumber(value) or 0 end

local function add(target, field, amount)
  target[field] = call('HINCRBY', target.key, field, amount)
  return target[field]
end

local function tally(key, field, amount)
  if call('HINCRBY', key, field, amount) <= 0 then call('HDEL', key, field) end
end

local function numbers(text)
  local list = {}
  for digits in string.gmatch(text or '', '%d+') do list[#list + 1] = tonumber(digits) end
  return list
end

local function words(text)
  local list = {}
  for word in string.gmatch(text or '', '%S+') do list[#list + 1] = word end
  return list
end

local function holds(list, wanted)
  for _, item in ipairs(list) do
    if item == wanted then return true end
  end
  return false
end

local function members_of(key) return call('ZRANGE', key, 0, -1) end

local function get_job(id) return record('nasq:job:' .. id, id) end

-- One table per trial and call, so that no part of a transition acts on an outdated copy.
local loaded = {}
local function get_trial(job, id)
  local key = job.key .. ':trial:' .. id
  loaded[key] = loaded[key] or record(key, tonumber(id))
  return loaded[key]
end

local function get_round(job, number) return record(job.key .. ':round:' .. number, tonumber(number)) end

local function refuse(cause) return {refused = cause} end
