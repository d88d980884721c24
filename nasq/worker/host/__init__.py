"""A worker's machine: its installed ML frameworks (tools), disks, network and scratch folder."""
