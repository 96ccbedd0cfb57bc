# An agent with `expands` splits its goal recursively at run time, to a maximum `depth` of 2.
input: Plan the office move
plan: {agent: planner}
agents:
  planner: {expands: true, may_use: [read_lease], max_turns: 6}
tools:
  read_lease: {}
limits: {depth: 2, model_calls: 60}
