# One user's input never reaches another user's task, whether the tasks are concurrent or sequential.
tasks:
  - {input: I was charged twice, user: customer-1}
  - {input: Change my address, user: customer-2, overlap: true}
  - {input: Any news on the charge?, user: customer-1}
  - {input: I was charged twice too, user: customer-3}
plan: {agent: support}
agents:
  support: {may_use: [read_account]}
tools:
  read_account: {}
