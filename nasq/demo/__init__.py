"""The search that `nasq demo` runs. `digits/` is an ordinary job folder."""
