"""The work of each Snakemake job."""
