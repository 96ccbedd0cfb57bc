# The result of a `shared` tool is sent once to the other agents, and is not echoed to the calling agent.
input: Find out why the build is red
plan:
  sequence: [{agent: triager}, {agent: fixer}]
agents:
  triager: {may_use: [read_build_log]}
  fixer: {}
tools:
  read_build_log: {shared: true}
expect:
  - count: {of: {event: request, agent: fixer, text: read_build_log returned}, is: 1}
  - count: {of: {event: request, agent: triager, text: read_build_log returned}, is: 0}
seeds: 20
