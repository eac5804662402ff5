REDUCE = RUN.stage_jobs("reduce")
AUDIT = RUN.stage_jobs("audit")


rule reduce:
    """Reduce each file of a batch to partials, for all its tables in one pass."""
    input:
        ancient(REDUCE.inputs),
    output:
        PATHS.marker("reduce-{job}"),
    log:
        PATHS.logs / "reduce-{job}.log",
    wildcard_constraints:
        job=JOB_ID,
    conda:
        ENVIRONMENT
    threads: REDUCE.threads
    resources:
        mem_mb=REDUCE.mem_mb,
        runtime=REDUCE.runtime,
    params:
        command=RUN.command,
        job=REDUCE.name,
    shell:
        "{params.command} --log={log:q} --threads={threads} reduce {params.job}"


rule audit:
    """Name every bad file, and stop unless the config says to skip them."""
    input:
        ancient(AUDIT.inputs),
    output:
        PATHS.marker("audit-{job}"),
    log:
        PATHS.logs / "audit-{job}.log",
    wildcard_constraints:
        job=JOB_ID,
    localrule: True
    conda:
        ENVIRONMENT
    threads: AUDIT.threads
    resources:
        mem_mb=AUDIT.mem_mb,
        runtime=AUDIT.runtime,
    params:
        command=RUN.command,
        job=AUDIT.name,
    shell:
        "{params.command} --log={log:q} --threads={threads} audit {params.job}"
