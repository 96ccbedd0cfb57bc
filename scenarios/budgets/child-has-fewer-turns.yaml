# A child with no `max_turns` defaults to a lower turn limit than its parent.
input: Audit last month's invoices
plan: {agent: lead}
agents:
  lead: {may_use: [auditor], max_turns: 4}
  auditor: {may_use: [read_invoice]}
tools:
  auditor: {delegates: true}
  read_invoice: {}
script:
  - {agent: auditor, behaves: never-stops}
expect:
  - count: {of: {event: request, agent: auditor}, is: 3}
seeds: 20
