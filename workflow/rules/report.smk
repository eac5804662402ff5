rule figure:
    """Draw one table."""
    input:
        PATHS.stored_table("{table}"),
    output:
        report(PATHS.figures / "{table}.png", category="Figures", labels={"table": "{table}"}),
        PATHS.figures / "{table}.pdf",
    log:
        PATHS.logs / "figure-{table}.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=SMALL_MB,
    params:
        command=RUN.drawing_command,
        plot=RUN.plot,
        memory_mb=RUN.settings.memory_mb,
        code=RUN.drawing_code,
    shell:
        "{params.command} --log={log:q} figure {wildcards.table:q} {params.plot:q} {params.memory_mb}"


rule report:
    """Put the tables, their figures and their provenance on one page."""
    input:
        PATHS.provenance,
        [PATHS.figures / f"{table}.png" for table in RUN.drawn],
    output:
        report(PATHS.report, category="Report"),
    log:
        PATHS.logs / "report.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=SMALL_MB,
    params:
        command=RUN.drawing_command,
        code=RUN.drawing_code,
    shell:
        "{params.command} --log={log:q} report"
