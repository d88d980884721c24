"""The folders that `nasq init` writes. Their code is for users to edit, and nasq never imports it."""
