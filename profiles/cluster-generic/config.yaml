# Any scheduler, through three commands of its own. These are Slurm's; for another, copy the folder and change them.
# Set the account and partition with: export CUBETALLY_SUBMIT="--account NAME --partition NAME"
executor: cluster-generic

# Is given a script, passes the environment on to it, and prints the job's number. The run time is in minutes.
cluster-generic-submit-cmd: >-
  mkdir -p .snakemake/cluster-logs &&
  sbatch --parsable --export=ALL --job-name=cubetally-{rule} --output=.snakemake/cluster-logs/%j.log
  --cpus-per-task={threads} --mem={resources.mem_mb} --time={resources.runtime} $CUBETALLY_SUBMIT

# Runs a job, and leaves a note if it succeeds.
jobscript: jobscript.sh

# Is given the number, and prints running, failed or success. For a job unknown to the scheduler, the note decides.
cluster-generic-status-cmd: >-
  sh -c 'case $(squeue --noheader --states=all --format=%T --jobs="${1%;*}" 2>&1 </dev/null) in
  COMPLETED) echo success;;
  *"Invalid job id"*|"") test -e ".snakemake/cluster-logs/${1%%[;.]*}.done" && echo success || echo failed;;
  BOOT_FAIL|CANCELLED|DEADLINE|FAILED|NODE_FAIL|OUT_OF_MEMORY|PREEMPTED|TIMEOUT) echo failed;;
  *) echo running;; esac' status

cluster-generic-cancel-cmd: scancel

jobs: 100
local-cores: 4
retries: 2
latency-wait: 60
scheduler: greedy
shared-fs-usage: [input-output, persistence, software-deployment, software-deployment-cache, sources, storage-local-copies]
