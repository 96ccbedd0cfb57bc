# One rate limit, server error or dropped connection does not fail the task.
input: Summarise the incident
plan: {agent: writer}
agents:
  writer: {may_use: [read_log]}
tools:
  read_log: {}
promises: [transient-fault-recovery]
