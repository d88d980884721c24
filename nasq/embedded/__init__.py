"""The embedded fleet: a private Redis, a coordinator and a worker, for one machine."""
