#!lua
-- Write some keys of a backup under temporary names, where the fleet does not see them. A call may be repeated.
--
-- ARGV: the prefix of the temporary names, the seconds until those keys expire, and entries as decode.lua gives them.

local call = redis.call

local COMMANDS = {hash = 'HSET', list = 'RPUSH', set = 'SADD', zset = 'ZADD'}
local ITEMS_AT_ONCE = 1000 -- `unpack` has a limit

for i = 3, #ARGV do
  local name, kind, value = unpack(cjson.decode(ARGV[i]))
  local key = ARGV[1] .. name
  if kind == 'string' then
    call('SET', key, value)
  else
    if kind == 'zset' then -- ZADD takes the score first
      for j = 1, #value, 2 do value[j], value[j + 1] = value[j + 1], value[j] end
    end
    call('UNLINK', key)
    for j = 1, #value, ITEMS_AT_ONCE do
      call(COMMANDS[kind], key, unpack(value, j, math.min(j + ITEMS_AT_ONCE - 1, #value)))
    end
  end
  call('EXPIRE', key, ARGV[2])
end
