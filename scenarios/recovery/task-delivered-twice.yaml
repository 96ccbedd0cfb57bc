# A queue delivers one task twice, at once or later. The customer is refunded once.
input: Refund order 1042
plan: {agent: clerk}
agents:
  clerk: {may_use: [issue_refund], max_turns: 6}
tools:
  issue_refund: {effect: true, max_calls: 1}
promises: [duplicate-delivery]
invariants:
  - count: {of: {event: commit, tool: issue_refund}, at_most: 1}
