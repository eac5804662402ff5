"""The Snakemake workflow: its plan, its cache and its jobs."""
