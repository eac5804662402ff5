import gc
import os
import sys

sys.dont_write_bytecode = False  # as in the jobs
gc.freeze()  # or each collection, and the exit, searches all of Snakemake for garbage

# A checkout runs its own package, installed or not.
CHECKOUT = os.path.dirname(str(workflow.current_basedir))
if os.path.isdir(os.path.join(CHECKOUT, "cubetally")):
    sys.path.insert(0, CHECKOUT)

from cubetally.pipeline.driver.run import Run
from cubetally.pipeline.driver.situation import conda_file
from cubetally.pipeline.driver.steps import MarkerStep, RecordStep, TableStep

RUN = Run(workflow, config)
PATHS = RUN.paths
ENVIRONMENT = str(conda_file())
SMALL_MB = 1000


onsuccess:
    RUN.succeeded()


onerror:
    RUN.failed()
