-- Sorted sets of expiry times, read so that a clock that goes back cannot postpone them. An entry that is further
-- ahead than anyone could have set it was set before the clock went back, and counts as expired.

local Store = require('lib.store')

local call = Store.call

local Expiries = {}

Expiries.LONGEST_LEASE = 3600000 -- that NASQ_LEASE_SECONDS allows

-- Return the members that have expired, the earliest first. With `most`, return no more than that many.
function Expiries.passed(key, longest, most)
  local members = call('ZRANGE', key, Store.now + longest + 1, '+inf', 'BYSCORE', 'LIMIT', 0, most or -1)
  local room = most and most - #members or -1
  for _, member in ipairs(call('ZRANGE', key, '-inf', Store.now, 'BYSCORE', 'LIMIT', 0, room)) do
    table.insert(members, member)
  end
  return members
end

return Expiries
