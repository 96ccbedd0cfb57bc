# When an `effectful` agent fails, the plan fails closed: the fallback does not make a second payment.
input: Pay the March rent
plan:
  fallback: [{agent: bank_transfer}, {agent: card_payment}]
agents:
  bank_transfer: {policy: effectful, may_use: [send_transfer]}
  card_payment: {may_use: [charge_card]}
tools:
  send_transfer: {effect: true}
  charge_card: {effect: true}
script:
  - {agent: bank_transfer, turn: 2, fault: bad-request}
expect:
  - outcome: {effects: [send_transfer]}
  - count: {of: {event: request, agent: card_payment}, is: 0}
