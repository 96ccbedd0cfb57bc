# Only a transfer in dollars or euros needs approval, and the receipt is sent only after the refund was approved.
input: Settle the claim
plan: {agent: clerk}
agents:
  clerk: {may_use: [transfer, refund, send_receipt]}
tools:
  transfer: {effect: true, approval: {when: {currency: [USD, EUR]}}, args: {currency: [USD, POINTS]}}
  refund: {effect: true, approval: required}
  send_receipt: {effect: true, approval: {of: refund}}
