-- ARGV: an operation's name, its arguments as JSON, and bytes (a bundle or a log's tail).
-- The reply has the same form: the result as JSON, the outbox as JSON, and bytes.

local function run(name, args, bytes)
  local format = tonumber(call('GET', 'nasq:format'))
  if not format then
    call('SET', 'nasq:format', FORMAT)
  elseif format > FORMAT then
    return {newer = format, known = FORMAT}
  end
  local job = args.job and get_job(args.job)
  if args.job and not job and name ~= 'create' then return {missing = true} end
  if args.trial and name ~= 'promote' and not get_trial(job, args.trial) then return {missing = true} end
  return ops[name](job, args, bytes)
end

local result, bytes = run(ARGV[1], cjson.decode(ARGV[2]), ARGV[3])
return {cjson.encode(result or {}), cjson.encode(outbox), bytes or ''}
