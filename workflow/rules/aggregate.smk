for table in RUN.settings.tables:
    AGGREGATE = RUN.table_job(table)

    rule:
        """Merge the partials of one table, and write it."""
        name:
            f"aggregate_{table}"
        input:
            ancient(AGGREGATE.inputs),
        output:
            RUN.table_files(table),
        log:
            PATHS.logs / f"aggregate-{table}.log",
        conda:
            ENVIRONMENT
        threads: AGGREGATE.threads
        resources:
            mem_mb=AGGREGATE.mem_mb,
            runtime=AGGREGATE.runtime,
        params:
            command=RUN.command,
            job=AGGREGATE.name,
        shell:
            "{params.command} --log={log:q} --threads={threads} aggregate {params.job}"


RECORD = RUN.record_job()


rule record:
    """Write files.csv and provenance.json."""
    input:
        ancient(RECORD.inputs),
    output:
        PATHS.file_list,
        PATHS.provenance,
    log:
        PATHS.logs / "record.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=SMALL_MB,
    params:
        command=RUN.command,
        job=RECORD.name,
    shell:
        "{params.command} --log={log:q} record {params.job}"
