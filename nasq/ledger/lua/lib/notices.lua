-- Notices that wait for a coordinator to send them. A notice is JSON: {kind, at, fleet, sent, ...}, where `sent`
-- names the destinations that have it. Once it is finished, only its name stays, so that it is not added again.

local Expiries = require('lib.expiries')
local Store = require('lib.store')

local call = Store.call

local GIVE_UP_AFTER = 24 * 3600 * 1000

local Notices = {}

local function key_of(job) return job.key .. ':notices' end

-- Add a notice, unless the job has had one of this kind about `subject` since it was last started.
function Notices.add(job, kind, subject, fields)
  local name = table.concat({kind, job.started_at or 0, subject}, ' ')
  fields.kind, fields.at, fields.fleet, fields.sent = kind, Store.now, job.fleet, ''
  if call('HSETNX', key_of(job), name, cjson.encode(fields)) == 1 then
    call('ZADD', 'nasq:notices', Store.now, job.id .. ' ' .. name)
  end
end

function Notices.finish(job, name)
  call('HSET', key_of(job), name, '')
  call('ZREM', 'nasq:notices', job.id .. ' ' .. name)
end

-- Note that `destination` has a notice, and finish it if all the `wanted` ones have.
function Notices.note_sent(job, name, destination, wanted)
  local stored = call('HGET', key_of(job), name)
  if not stored or stored == '' then return end
  local notice = cjson.decode(stored)
  notice.sent = notice.sent .. ' ' .. destination
  for _, each in ipairs(wanted) do
    if not Store.contains(Store.words(notice.sent), each) then
      call('HSET', key_of(job), name, cjson.encode(notice))
      return
    end
  end
  Notices.finish(job, name)
end

-- Return a fleet's notices that are due. Each comes up again, after ever longer pauses, until it is finished.
function Notices.take(fleet, shortest_pause)
  local taken = {}
  for _, member in ipairs(Expiries.passed('nasq:notices', math.max(shortest_pause, GIVE_UP_AFTER / 4))) do
    local id, name = string.match(member, '^(%S+) (.*)$')
    local job = Store.job(id)
    local notice = cjson.decode(call('HGET', key_of(job), name))
    if notice.fleet == fleet and not notice.tried then -- however long no coordinator has run
      notice.at, notice.tried = Store.now, true
      call('HSET', key_of(job), name, cjson.encode(notice))
    end
    if Store.now - notice.at > GIVE_UP_AFTER * (notice.tried and 1 or 30) then
      Notices.finish(job, name)
    elseif notice.fleet == fleet then
      call('ZADD', 'nasq:notices', Store.now + math.floor(math.max(shortest_pause, (Store.now - notice.at) / 4)), member)
      notice.job, notice.name, notice.urls = id, name, call('GET', job.key .. ':notify') or '[]'
      table.insert(taken, notice)
    end
  end
  return taken
end

function Notices.delete_all(job)
  for _, name in ipairs(call('HKEYS', key_of(job))) do call('ZREM', 'nasq:notices', job.id .. ' ' .. name) end
  call('UNLINK', key_of(job), job.key .. ':notify')
end

return Notices
