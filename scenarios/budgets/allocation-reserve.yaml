# Workers start with a small reserve and request more. Concurrent requests cannot exceed `model_calls`.
input: Survey the sales regions
plan:
  parallel: [{agent: north}, {agent: south}, {agent: west}]
agents:
  north: {may_use: [query_sales]}
  south: {may_use: [query_sales]}
  west: {may_use: [query_sales]}
tools:
  query_sales: {}
limits: {model_calls: 14, allocation: reserve}
