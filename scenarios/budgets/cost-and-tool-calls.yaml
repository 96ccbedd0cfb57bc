# No call starts once the `cost` limit is reached, and `tool_calls` limits tool executions.
input: Summarise the support backlog
plan:
  sequence: [{agent: reader}, {agent: writer}]
agents:
  reader: {may_use: [read_ticket]}
  writer: {may_use: [read_ticket]}
tools:
  read_ticket: {}
limits: {cost: 0.002, tool_calls: 5}
