# Only the main process plans. In a cluster job, a checkpoint would make Snakemake build the whole DAG.
if RUN.snakemake.is_main_process:

    checkpoint inputs:
        """Wait for the inputs that other rules make. The files are searched, and the plan is made, only after this."""
        input:
            RUN.other_rules.awaited,
        output:
            touch(PATHS.marker("inputs-{job}")),
        wildcard_constraints:
            job=JOB_ID,
        localrule: True

    RUN.other_rules.checkpoint = checkpoints.inputs
