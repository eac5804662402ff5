REDUCE = MarkerStep(RUN, "reduce")
AUDIT = MarkerStep(RUN, "audit")


rule reduce:
    """Reduce each file of a share to partials, for all its tables in one pass."""
    input:
        ancient(REDUCE.after),
    output:
        REDUCE.marker,
    log:
        REDUCE.log,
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
        ancient(AUDIT.after),
    output:
        AUDIT.marker,
    log:
        AUDIT.log,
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
