# Workers get equal shares of one budget, and total usage never exceeds `model_calls`.
input: Survey the sales regions
plan:
  parallel: [{agent: north}, {agent: south}, {agent: west}]
agents:
  north: {may_use: [query_sales]}
  south: {may_use: [query_sales]}
  west: {may_use: [query_sales]}
tools:
  query_sales: {}
limits: {model_calls: 14, allocation: equal}
