#!/bin/sh
# properties = {properties}
({exec_job}) && touch ".snakemake/cluster-logs/$JOB_ID.done"
