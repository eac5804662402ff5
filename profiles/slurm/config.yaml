# Slurm. Set the account and partition without editing this file:
#   --default-resources slurm_account=NAME slurm_partition=NAME
executor: slurm
jobs: 100
local-cores: 4
retries: 2
latency-wait: 60
scheduler: greedy

# With sacct, the plugin waits for ever for a job that was cancelled.
slurm-status-command: squeue
# The plugin adds 10 s to the pause, up to 3 min, each time that no job has ended.
slurm-init-seconds-before-status-checks: 2
seconds-between-status-checks: 2

# Without `source-cache` here, no job writes to the home folder, which may be full or read-only.
shared-fs-usage: [input-output, persistence, software-deployment, software-deployment-cache, sources, storage-local-copies]
