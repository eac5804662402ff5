for table in RUN.settings.tables:
    AGGREGATE = TableStep(RUN, table)

    rule:
        """Merge the partials of one table, and write it."""
        name:
            f"aggregate_{table}"
        input:
            ancient(AGGREGATE.after),
        output:
            RUN.table_files(table),
        log:
            AGGREGATE.log,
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


RECORD = RecordStep(RUN)


rule record:
    """Write files.csv and provenance.json."""
    input:
        ancient(RECORD.after),
    output:
        PATHS.file_list,
        PATHS.provenance,
    log:
        RECORD.log,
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
