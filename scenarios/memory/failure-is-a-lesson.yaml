# An error is stored in memory as a failed attempt, never as a fact.
tasks:
  - {input: Was my March invoice paid?, thread: march}
  - {input: Was my April invoice paid?, thread: april}
plan: {agent: assistant}
agents:
  assistant: {may_use: [find_invoice]}
tools:
  find_invoice: {}
