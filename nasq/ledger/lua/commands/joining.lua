-- The commands that give a starting worker its name.

local Store = require('lib.store')

local call, num = Store.call, Store.num

local Joining = {}

-- Return the live or starting worker that has a name, as {id, seen_at}, unless it is among the `dead`.
local function holder_of(name, dead)
  local found = {}
  for _, text in ipairs(call('HVALS', 'nasq:members')) do
    local member = cjson.decode(text)
    local expiry = num(call('ZSCORE', 'nasq:members:expiry', member.id))
    if member.name == name and member.slots > 0 and expiry > Store.now then
      table.insert(found, {id = member.id, seen_at = expiry - math.floor(member.lease_seconds * 1000)})
    end
  end
  local reserved = call('GET', 'nasq:members:name:' .. name)
  if reserved then table.insert(found, cjson.decode(reserved)) end
  for _, holder in ipairs(found) do
    if not Store.contains(dead, holder.id) then return holder end
  end
end

-- Reserve a name for a worker that is starting, until its heartbeats show it.
-- Input:  name, id, hold_ms; dead, the ids of workers that no longer count
-- Output: {holder}, as {id, seen_at, now}, if another worker has the name
function Joining.reserve_name(_, args)
  local holder = holder_of(args.name, args.dead)
  if holder and holder.id ~= args.id then
    holder.now = Store.now
    return {holder = holder}
  end
  call('SET', 'nasq:members:name:' .. args.name, cjson.encode({id = args.id, seen_at = Store.now}), 'PX', args.hold_ms)
end

-- Input: name, id
function Joining.release_name(_, args)
  local key = 'nasq:members:name:' .. args.name
  local reserved = call('GET', key)
  if reserved and cjson.decode(reserved).id == args.id then call('DEL', key) end
end

return Joining
