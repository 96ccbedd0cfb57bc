# The task is cancelled just after `send_invoice` commits. The outcome lists that effect, and no later step starts.
input: Invoice order 1042 and tell the buyer
plan:
  sequence: [{agent: biller}, {agent: notifier}]
agents:
  biller: {may_use: [send_invoice]}
  notifier: {may_use: [send_email]}
tools:
  send_invoice: {effect: true}
  send_email: {effect: true}
script:
  - {tool: send_invoice, cancel: after}
expect:
  - outcome: {status: cancelled, effects: [send_invoice]}
  - count: {of: {event: request, agent: notifier}, is: 0}
