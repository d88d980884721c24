-- The commands with which a coordinator sends notices.

local Notices = require('lib.notices')

local Commands = {}

-- Input: fleet, pause_ms    Output: {notices}, see Notice in model/jobs.py
function Commands.take(_, args) return {notices = Notices.take(args.fleet, args.pause_ms)} end

-- Input: job, name, destination, wanted
function Commands.sent(job, args) Notices.note_sent(job, args.name, args.destination, args.wanted) end

-- Input: job, name
function Commands.finish(job, args) Notices.finish(job, args.name) end

-- Add a notice that a job makes no progress, or that its result is in doubt.
-- Input: job, kind, subject, reason
function Commands.add(job, args) Notices.add(job, args.kind, args.subject, {reason = args.reason}) end

return Commands
