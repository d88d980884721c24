"""Stores that commit 251fc8c wrote in ledger format 1. `scripts/make_format_1_fixture.py` makes them.

`folder.json` and `s3.json` hold Redis's keys and the artifact store's files. `*.expected.json` hold what that
commit showed of each job. `code/` is the code of those jobs, which the stores also hold as a bundle.

The script imports this package beside that commit's nasq, so its modules use only nasq's public API.
"""
