CONVERT = MarkerStep(RUN, "convert")
LISTING = MarkerStep(RUN, "listing")


rule convert:
    """Convert a share of the netCDF files to Zarr."""
    input:
        ancient(CONVERT.after),
    output:
        CONVERT.marker,
    log:
        CONVERT.log,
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


rule listing:
    """Write files.csv, which gives each file's store."""
    input:
        ancient(LISTING.after),
    output:
        LISTING.marker,
    log:
        LISTING.log,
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
