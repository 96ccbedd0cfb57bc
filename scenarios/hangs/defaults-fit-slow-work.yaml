# With no declared limits, the default timeouts exceed every latency declared with `takes`.
input: Restore last night's backup
plan: {agent: operator}
agents:
  operator: {may_use: [restorer], takes: 3m}
  restorer: {may_use: [restore_snapshot]}
tools:
  restorer: {delegates: true}
  restore_snapshot: {takes: 80m}
