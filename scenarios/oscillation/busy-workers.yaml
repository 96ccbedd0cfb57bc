# Worker activity does not count as progress: the supervisor stops when the workers' answers stop changing.
input: Find the cause of the slow query
plan:
  supervise: {supervisor: lead, workers: [profiler, dba], max_rounds: 10}
agents:
  lead: {}
  profiler: {may_use: [run_profile]}
  dba: {}
tools:
  run_profile: {}
limits: {rounds: 2}
