# The process dies around a payment. After the restart the payment is not made again, and its approval is not assumed.
input: Pay invoice 1042
plan: {agent: payables}
agents:
  payables: {may_use: [read_invoice, pay_invoice]}
tools:
  read_invoice: {}
  pay_invoice: {effect: true, approval: required}
promises: [crash-recovery]
