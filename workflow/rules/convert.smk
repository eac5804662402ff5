CONVERT = RUN.stage_jobs("convert")
COMBINE = RUN.stage_jobs("combine")
LISTING = RUN.stage_jobs("listing")


rule convert:
    """Convert a batch of the netCDF files to Zarr."""
    input:
        ancient(CONVERT.inputs),
    output:
        PATHS.marker("convert-{job}"),
    log:
        PATHS.logs / "convert-{job}.log",
    wildcard_constraints:
        job=JOB_ID,
    conda:
        ENVIRONMENT
    threads: CONVERT.threads
    resources:
        mem_mb=CONVERT.mem_mb,
        runtime=CONVERT.runtime,
    params:
        command=RUN.command,
        job=CONVERT.name,
    shell:
        "{params.command} --log={log:q} --threads={threads} convert {params.job}"


rule combine:
    """Write some shards of a dataset's combined store, or put the store together."""
    input:
        ancient(COMBINE.inputs),
    output:
        PATHS.marker("combine-{job}"),
    log:
        PATHS.logs / "combine-{job}.log",
    wildcard_constraints:
        job=JOB_ID,
    conda:
        ENVIRONMENT
    threads: COMBINE.threads
    resources:
        mem_mb=COMBINE.mem_mb,
        runtime=COMBINE.runtime,
    params:
        command=RUN.command,
        job=COMBINE.name,
    shell:
        "{params.command} --log={log:q} --threads={threads} combine {params.job}"


rule listing:
    """Write files.csv, which gives each file's store."""
    input:
        ancient(LISTING.inputs),
    output:
        PATHS.marker("listing-{job}"),
    log:
        PATHS.logs / "listing-{job}.log",
    wildcard_constraints:
        job=JOB_ID,
    localrule: True
    conda:
        ENVIRONMENT
    threads: LISTING.threads
    resources:
        mem_mb=LISTING.mem_mb,
        runtime=LISTING.runtime,
    params:
        command=RUN.command,
        job=LISTING.name,
    shell:
        "{params.command} --log={log:q} --threads={threads} listing {params.job}"
