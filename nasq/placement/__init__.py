"""Which workers and GPUs a trial gets, and in what order parked trials get them. Pure."""
