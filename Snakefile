# Runs the config that is given, or else the bundled example.

import sys

sys.path.insert(0, f"{workflow.current_basedir}/workflow")  # a checkout runs its own package, installed or not

from cubetally.pipeline.driver.snakemake_adapter import SnakemakeWorkflow

SNAKEMAKE = SnakemakeWorkflow(workflow)
EXAMPLE = "datasets" not in config and not SNAKEMAKE.config_files

if EXAMPLE:

    configfile: Path(workflow.basedir, "config", "config.yaml")


include: "workflow/Snakefile"


SNAKEMAKE.set_default_target("all")

if EXAMPLE and SNAKEMAKE.is_main_process:
    from cubetally.example.data import prepare
    from cubetally.pipeline.driver.messages import exit_on_error

    with exit_on_error():
        prepare()
