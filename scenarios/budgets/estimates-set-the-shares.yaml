# Two non-terminating workers consume the budget in proportion to their `estimate` values.
input: Survey the sales regions
plan:
  parallel: [{agent: north}, {agent: south}]
agents:
  north: {may_use: [query_sales], estimate: 6}
  south: {may_use: [query_sales], estimate: 2}
tools:
  query_sales: {}
limits: {model_calls: 12, allocation: estimates}
script:
  - {behaves: never-stops}
expect:
  - count: {of: {event: request, agent: north}, is: 9}
  - count: {of: {event: request, agent: south}, is: 3}
seeds: 20
