# A handoff to a new agent does not count towards `rounds`, so a long chain may still return to its first agent.
input: Cancel my subscription
plan: {agent: front_desk}
agents:
  front_desk: {may_use: [billing]}
  billing: {may_use: [retention]}
  retention: {may_use: [front_desk]}
tools:
  front_desk: {handoff: true}
  billing: {handoff: true}
  retention: {handoff: true}
limits: {rounds: 1}
expect:
  - order: [{event: request, agent: retention}, {event: answer, agent: front_desk}]
seeds: 20
