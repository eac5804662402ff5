"""The machine that a process finds itself on: its disks, its scratch folder, and where our own files lie."""
