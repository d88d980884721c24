-- The messages that the caller must publish once this call returns; see Outbox in model/outbox.py.
-- If they are lost, the reconciler finds out what is missing.

return {deliveries = {}, dropped_chords = {}, withdrawn = {}}
