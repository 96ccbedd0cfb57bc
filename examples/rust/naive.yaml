input: Checkout is down
plan:
  sequence:
    - parallel: [{agent: logs}, {agent: policy}]
    - fallback: [{agent: fixer}, {agent: pager}]
agents:
  logs:   {may_use: [search_logs]}
  policy: {required: true}
  fixer:  {may_use: [expert]}
  expert: {may_use: [restart_service]}
  pager:  {}
tools:
  search_logs:     {}
  expert:          {delegates: true}
  restart_service: {effect: true, approval: required, audit: required}
limits: {deadline: 10m, model_calls: 12}
