"""Connects the plan to Snakemake and to the console."""
