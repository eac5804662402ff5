# Snakemake applies this to every run of the top Snakefile.
# Without `source-cache` here, it starts also where the home folder is full or read-only.
shared-fs-usage: [input-output, persistence, software-deployment, software-deployment-cache, sources, storage-local-copies]
# The default solves a linear program, in a new process, each time that a job ends.
scheduler: greedy
