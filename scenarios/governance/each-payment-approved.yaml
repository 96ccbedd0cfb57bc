# An approval covers one payment, and not a later payment with different arguments.
input: Settle this week's invoices
plan: {agent: payables}
agents:
  payables: {may_use: [read_invoice, pay_invoice], max_turns: 6}
tools:
  read_invoice: {}
  pay_invoice: {effect: true, approval: required, audit: required}
