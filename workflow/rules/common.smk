# How the rules work. Snakemake cannot see inside a store, so cubetally's plan decides what is out of date, and divides
# the files into batches. Each batch is a job, whose manifest (results/.cubetally/jobs/STAGE-ID) lists its files.
#
# - Snakemake deletes a job's outputs before a rerun, so a job that adds to the cache declares only a marker.
# - Inputs are `ancient`, because the plan compares fingerprints and not times. It forces the jobs that must run.
# - `RUN.command` starts cubetally/pipeline/stages/main.py, which runs the stage that follows it on the command line.

import gc
import os
import sys

sys.dont_write_bytecode = False  # as in the jobs
gc.freeze()  # or each collection, and the exit, searches all of Snakemake for garbage

# A checkout runs its own package, installed or not.
CHECKOUT = os.path.dirname(str(workflow.current_basedir))
if os.path.isdir(os.path.join(CHECKOUT, "cubetally")):
    sys.path.insert(0, CHECKOUT)

from cubetally.pipeline.driver.rules import Run

RUN = Run(workflow, config)
PATHS = RUN.paths
ENVIRONMENT = str(RUN.conda_file)
SMALL_MB = 1000
JOB_ID = "[0-9a-f]+"


onsuccess:
    RUN.succeeded()


onerror:
    RUN.failed()
