-- The script's entry point. loader.py joins every file of this folder into one script, and provides `require`.
-- Each call runs one command atomically, and may be repeated after a lost reply.
--
-- ARGV: the command as MODULE.NAME, its arguments as JSON, and bytes (a code bundle or a log's tail).
-- Reply: the result as JSON, the outbox as JSON, and bytes.
--
-- Redis does not undo a script that fails halfway. So encoding.py checks a result before the call, and
-- a command makes its own checks before its first write. Any command can answer:
--   {format = N}     the ledger has another format, or is being upgraded
--   {missing = true} the job or the trial does not exist
--   {refused = TEXT} the request makes no sense for the job as it is

local Outbox = require('lib.outbox')
local Schema = require('schema')
local Store = require('lib.store')

local function run(command, args, bytes)
  local stamp = tonumber(Store.call('GET', 'nasq:format'))
  if not stamp then
    Store.call('SET', 'nasq:format', Schema.FORMAT)
  elseif stamp ~= Schema.FORMAT or Store.exists('nasq:upgrade') then
    return {format = stamp, known = Schema.FORMAT}
  end
  local module_name, name = string.match(command, '^(%a+)%.(.+)$')
  local module = require('commands.' .. module_name)
  if module.loads_no_records then return module[name](nil, args, bytes) end
  local job = args.job and Store.job(args.job)
  local may_create = command == 'client.create' or command == 'importing.add_trials'
  if args.job and not job and not may_create then return {missing = true} end
  if args.trial and not Store.trial(job, args.trial) then return {missing = true} end
  return module[name](job, args, bytes)
end

local result, bytes = run(ARGV[1], cjson.decode(ARGV[2]), ARGV[3])
return {cjson.encode(result or {}), cjson.encode(Outbox), bytes or ''}
