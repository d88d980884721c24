"""Running trials: GPUs, leases, processes, metrics and logs."""
