"""What makes and reads the stores of released formats. `scripts/make_format_fixture.py` runs it.

In `tests/format_N/`, `folder.json` and `s3.json` hold Redis's keys and the artifact store's files, and
`*.expected.json` hold what the release showed of each job. `backup.gz` is the release's `nasq backup` of the
folder store, if it had that command. `code/` is the code of those jobs, which the stores hold as a bundle.

The script imports this package beside the release's nasq, so its modules use only nasq's public API.
"""
