#!/bin/sh
# properties = {properties}
({exec_job}) && touch ".snakemake/cluster-logs/$SLURM_JOB_ID.done"
