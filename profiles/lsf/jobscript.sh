#!/bin/sh
# properties = {properties}
({exec_job}) && touch ".snakemake/cluster-logs/$LSB_JOBID.done"
