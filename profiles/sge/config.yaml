# Grid Engine. UNTRIED on a real one. profiles/cluster-generic explains the commands.
# Set the project and queue with: export CUBETALLY_SUBMIT="-P NAME -q NAME"
# Sites name things differently: `smp` is the parallel environment, and `h_rss` the memory, counted for each slot.
executor: cluster-generic
jobscript: jobscript.sh
cluster-generic-submit-cmd: >-
  mkdir -p .snakemake/cluster-logs &&
  qsub -terse -V -cwd -S /bin/sh -N cubetally -j y -o .snakemake/cluster-logs/
  -pe smp {threads} -l h_rss=$(({resources.mem_mb} / {threads} + 1))M -l h_rt=$(({resources.runtime} * 60))
  $CUBETALLY_SUBMIT
cluster-generic-status-cmd: >-
  sh -c 'case $(qstat -j "$1" 2>&1 </dev/null) in
  *"do not exist"*) test -e ".snakemake/cluster-logs/${1%%[;.]*}.done" && echo success || echo failed;;
  *"error reason"*) qdel "$1" >&2; echo failed;;
  *) echo running;; esac' status
cluster-generic-cancel-cmd: qdel

jobs: 100
local-cores: 4
retries: 2
latency-wait: 60
scheduler: greedy
shared-fs-usage: [input-output, persistence, software-deployment, software-deployment-cache, sources, storage-local-copies]
