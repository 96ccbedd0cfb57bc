# The minimal plan: one agent, one tool and no delegation.
input: What is the status of order 1042?
plan: {agent: support}
agents:
  support: {may_use: [find_order], max_turns: 4, required: true}
tools:
  find_order: {}
limits: {depth: 0}
