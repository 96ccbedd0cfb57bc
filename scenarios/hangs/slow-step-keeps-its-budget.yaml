# `build_index` takes up to 100 s: within the `step` limit, but more than an equal share of the `deadline`.
input: Rebuild the search index
plan:
  sequence: [{agent: planner}, {agent: indexer}, {agent: checker}, {agent: announcer}]
agents:
  planner: {}
  indexer: {may_use: [build_index]}
  checker: {}
  announcer: {}
tools:
  build_index: {takes: 100s}
limits: {deadline: 4m, step: 3m}
