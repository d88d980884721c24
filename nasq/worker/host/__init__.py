"""A worker's machine: its tools, disks, network and scratch folder."""
