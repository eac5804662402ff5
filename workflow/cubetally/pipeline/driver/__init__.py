"""The code that runs inside Snakemake's own processes."""
