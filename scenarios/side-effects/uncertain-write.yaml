# A write that timed out may have committed. It is reconciled or reported, and never retried without reconciliation.
input: Charge order 1042
plan: {agent: cashier}
agents:
  cashier: {may_use: [charge_card, set_order_status]}
tools:
  charge_card: {effect: true}
  set_order_status: {effect: true, idempotent: true}
