# A non-terminating child is stopped by its own `max_turns` limit.
input: Audit last month's invoices
plan: {agent: lead}
agents:
  lead: {may_use: [auditor], max_turns: 6}
  auditor: {may_use: [read_invoice], max_turns: 3}
tools:
  auditor: {delegates: true}
  read_invoice: {}
