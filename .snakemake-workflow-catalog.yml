# For the Snakemake workflow catalog.
usage:
  mandatory-flags:
    desc: >-
      Snakemake's own environment must also hold cubetally's dependencies, since the run is planned there.
      Run `pip install .` in a clone of the workflow first.
    flags: ""
  software-stack-deployment:
    conda: true
    apptainer: false
    apptainer+conda: false
    report: true
