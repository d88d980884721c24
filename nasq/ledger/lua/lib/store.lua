-- Reading and writing Redis hashes as records. A record is a table of a hash's fields, with its `key` and `id`.
-- A field that this call has not written is a string, so read numbers with `num`.

local Store = {}

local call = redis.call
Store.call = call

local clock = call('TIME')
Store.now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- Return a field as a number. An absent one is 0.
function Store.num(value) return tonumber(value) or 0 end

function Store.exists(key) return call('EXISTS', key) == 1 end

function Store.members(sorted_set) return call('ZRANGE', sorted_set, 0, -1) end

function Store.hash(key)
  local flat, fields = call('HGETALL', key), {}
  for i = 1, #flat, 2 do fields[flat[i]] = flat[i + 1] end
  return fields
end

-- Return nil if the hash does not exist.
function Store.record(key, id)
  local fields = Store.hash(key)
  if not next(fields) then return nil end
  fields.key, fields.id = key, id
  return fields
end

-- Read only some fields of a record, which is much faster. It is not the table that `job` and `trial` return.
function Store.part(key, id, names)
  local fields, values = {key = key, id = id}, call('HMGET', key, unpack(names))
  for i, name in ipairs(names) do fields[name] = values[i] or nil end
  return fields
end

-- Write changes to a record and to Redis. A change to `false` removes the field.
function Store.set(record, changes)
  local written, removed = {}, {}
  for field, value in pairs(changes) do
    if value then
      written[#written + 1], written[#written + 2] = field, value
    elseif record[field] then
      removed[#removed + 1] = field
    end
    record[field] = value or nil
  end
  if #written > 0 then call('HSET', record.key, unpack(written)) end
  if #removed > 0 then call('HDEL', record.key, unpack(removed)) end
end

-- Add to a record's counter, and return the sum.
function Store.add(record, field, amount)
  record[field] = call('HINCRBY', record.key, field, amount)
  return record[field]
end

-- Add to a counter in a hash, and remove the counter when it reaches 0.
function Store.tally(key, field, amount)
  if call('HINCRBY', key, field, amount) <= 0 then call('HDEL', key, field) end
end

-- Split a field at its spaces. An absent one gives no words.
function Store.words(text)
  local list = {}
  for word in string.gmatch(text or '', '%S+') do list[#list + 1] = word end
  return list
end

function Store.contains(list, wanted)
  for _, item in ipairs(list) do
    if item == wanted then return true end
  end
  return false
end

-- A call has one table for each job and trial, so that no part of it acts on an outdated copy.
local loaded = {}

local function cached(key, id)
  loaded[key] = loaded[key] or Store.record(key, id)
  return loaded[key]
end

-- Return the record of a job or trial that has no fields yet.
function Store.new(key, id)
  loaded[key] = {key = key, id = id}
  return loaded[key]
end

function Store.job(id) return cached('nasq:job:' .. id, id) end

function Store.trial(job, id) return cached(job.key .. ':trial:' .. id, tonumber(id)) end

-- Return the job and the trial that "JOB:TRIAL" names.
function Store.job_and_trial(name)
  local job_id, trial_id = string.match(name, '^(.*):(.*)$')
  local job = Store.job(job_id)
  return job, Store.trial(job, trial_id)
end

function Store.round(job, number) return Store.record(job.key .. ':round:' .. number, tonumber(number)) end

return Store
