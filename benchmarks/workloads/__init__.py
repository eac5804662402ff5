"""A workload takes a Bench and yields results. It gets its data, then runs its peers, then runs cubetally."""
