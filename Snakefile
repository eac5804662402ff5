# Runs the config that is given, or else the bundled example.

EXAMPLE = "datasets" not in config and not workflow.overwrite_configfiles

if EXAMPLE:

    configfile: Path(workflow.basedir, "config", "config.yaml")


include: "workflow/Snakefile"


workflow.default_target = "all"  # an include keeps its own to itself

if EXAMPLE and workflow.is_main_process:
    from cubetally.example.data import prepare

    prepare()
