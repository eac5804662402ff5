"""Answers the rules' questions in Snakemake's main process, and writes to its console."""
