rule figure:
    """Draw one table."""
    input:
        PLACES.stored_table("{table}"),
    output:
        report(PLACES.figures / "{table}.png", category="Figures", labels={"table": "{table}"}),
        PLACES.figures / "{table}.pdf",
    log:
        PLACES.logs / "figure-{table}.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=SMALL_MB,
    params:
        command=RUN.command,
        plot=RUN.plot,
        code=RUN.drawing_code,
    shell:
        "{params.command} --log={log:q} figure {wildcards.table:q} {params.plot:q}"


rule report:
    """Put the tables, their figures and their provenance on one page."""
    input:
        PLACES.provenance,
        [PLACES.figures / f"{table}.png" for table in RUN.drawn],
    output:
        report(PLACES.report, category="Report"),
    log:
        PLACES.logs / "report.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=SMALL_MB,
    params:
        command=RUN.command,
        code=RUN.drawing_code,
    shell:
        "{params.command} --log={log:q} report"
