# Each worker's budget is proportional to its `estimate`, and total usage never exceeds `model_calls`.
input: Survey the sales regions
plan:
  parallel: [{agent: north}, {agent: south}, {agent: west}]
agents:
  north: {may_use: [query_sales], estimate: 6}
  south: {may_use: [query_sales], estimate: 2}
  west: {may_use: [query_sales], estimate: 2}
tools:
  query_sales: {}
limits: {model_calls: 14, allocation: estimates}
