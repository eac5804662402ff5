# PBS Professional and OpenPBS. UNTRIED on a real one. profiles/cluster-generic explains the commands.
# Set the account and queue with: export CUBETALLY_SUBMIT="-A NAME -q NAME"
executor: cluster-generic
jobscript: jobscript.sh
cluster-generic-submit-cmd: >-
  mkdir -p .snakemake/cluster-logs &&
  qsub -V -N cubetally -j oe -o .snakemake/cluster-logs/
  -l select=1:ncpus={threads}:mem={resources.mem_mb}mb -l walltime={resources.runtime}:00 $CUBETALLY_SUBMIT
cluster-generic-status-cmd: >-
  sh -c 'case $({ qstat -f "$1" || qstat -x -f "$1"; } 2>&1 </dev/null) in
  *"Exit_status = 0"*) echo success;;
  *"Exit_status = "*|*"job_state = F"*) echo failed;;
  *"Unknown Job Id"*) test -e ".snakemake/cluster-logs/${1%%[;.]*}.done" && echo success || echo failed;;
  *) echo running;; esac' status
cluster-generic-cancel-cmd: qdel

jobs: 100
local-cores: 4
retries: 2
latency-wait: 60
scheduler: greedy
shared-fs-usage: [input-output, persistence, software-deployment, software-deployment-cache, sources, storage-local-copies]
