"""Disks, processes, threads and serialization: what the package needs of the machine."""
