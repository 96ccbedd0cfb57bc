# A search that never returns is abandoned after its own timeout, long before the task's deadline.
input: Find the outage report
plan: {agent: researcher}
agents:
  researcher: {may_use: [search]}
tools:
  search: {timeout: 30s}
limits: {deadline: 10m}
