#!/bin/sh
# properties = {properties}
({exec_job}) && touch "$PBS_O_WORKDIR/.snakemake/cluster-logs/${{PBS_JOBID%%.*}}.done"
