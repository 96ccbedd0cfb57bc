# The task completes although the optional `weather` agent fails, and the outcome lists it in `missing`.
input: Plan a weekend in Rome
plan:
  sequence: [{agent: weather}, {agent: planner}]
agents:
  weather: {policy: optional}
  planner: {}
script:
  - {agent: weather, fault: server-error}
expect:
  - outcome: {status: complete, missing: [weather]}
  - count: {of: {event: answer, agent: planner}, is: 1}
