# `logs` and `metrics` run concurrently, and `fixer` starts only after both have answered.
input: Checkout is down
plan:
  sequence:
    - parallel: [{agent: logs}, {agent: metrics}]
    - fallback: [{agent: fixer}, {agent: pager}]
agents:
  logs: {may_use: [search_logs]}
  metrics: {}
  fixer: {may_use: [expert], max_turns: 6}
  expert: {max_turns: 3}
  pager: {}
tools:
  search_logs: {}
  expert: {delegates: true}
