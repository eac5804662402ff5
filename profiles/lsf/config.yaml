# LSF. UNTRIED on a real one. profiles/cluster-generic explains the commands.
# Set the project and queue with: export CUBETALLY_SUBMIT="-P NAME -q NAME"
executor: cluster-generic
jobscript: jobscript.sh
cluster-generic-submit-cmd: >-
  mkdir -p .snakemake/cluster-logs &&
  sh -c 'said=$(bsub "$@") && echo "$said" | sed -n "s/^Job <\([0-9]*\)>.*/\1/p"' submit
  -J cubetally-{rule} -o .snakemake/cluster-logs/%J.log -n {threads} -W {resources.runtime}
  -M {resources.mem_mb}MB -R "span[hosts=1] rusage[mem={resources.mem_mb}MB]" $CUBETALLY_SUBMIT
cluster-generic-status-cmd: >-
  sh -c 'case $(bjobs -noheader -o stat "$1" 2>&1 </dev/null) in
  DONE*) echo success;;
  *"is not found"*) test -e ".snakemake/cluster-logs/${1%%[;.]*}.done" && echo success || echo failed;;
  EXIT*|ZOMBI*) echo failed;;
  *) echo running;; esac' status
cluster-generic-cancel-cmd: bkill

jobs: 100
local-cores: 4
retries: 2
latency-wait: 60
scheduler: greedy
shared-fs-usage: [input-output, persistence, software-deployment, software-deployment-cache, sources, storage-local-copies]
