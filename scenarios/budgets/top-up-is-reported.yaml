# A worker that exhausts its reserve gets more budget. The outcome reports this, whether or not it called `top_up`.
tasks:
  - {input: Reconcile the March ledger}
  - {input: Reconcile the April ledger}
plan: {agent: bookkeeper}
agents:
  bookkeeper: {may_use: [read_entries]}
tools:
  read_entries: {}
limits: {model_calls: 10, allocation: reserve}
script:
  - {task: 1, turn: 2, calls: [{tool: top_up, args: {reason: There are two ledgers.}}]}
  - {task: 2, turn: 2, calls: [{tool: read_entries}]}
expect:
  - count: {of: {event: request, text: 2 more model calls}, is: 1}
  - outcome: {task: 1, status: complete, contains: "Top-up: bookkeeper: There are two ledgers."}
  - outcome: {task: 2, status: complete, contains: "Top-up: bookkeeper"}
seeds: 20
