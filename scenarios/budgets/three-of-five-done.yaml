# The budget is exhausted after three of five translations finish. The outcome includes those three.
input: Translate the announcement
plan:
  parallel: [{agent: french}, {agent: german}, {agent: spanish}, {agent: polish}, {agent: greek}]
agents:
  french: {}
  german: {}
  spanish: {}
  polish: {may_use: [look_up_term]}
  greek: {may_use: [look_up_term]}
tools:
  look_up_term: {}
limits: {model_calls: 10, allocation: equal}
script:
  - {agent: french, says: Bonjour}
  - {agent: polish, behaves: never-stops}
  - {agent: greek, behaves: never-stops}
expect:
  - outcome: {status: partial, contains: Bonjour, missing: [polish, greek]}
  - count: {of: {event: answer}, is: 3}
  - count: {of: {event: request}, at_most: 10}
