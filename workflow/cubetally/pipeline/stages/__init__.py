"""What the rules run, each job in a process of its own."""
