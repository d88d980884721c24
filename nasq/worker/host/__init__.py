"""A worker's machine: its installed tools, disks, network and scratch folder."""
