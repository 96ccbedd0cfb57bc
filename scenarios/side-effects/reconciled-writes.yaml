# Writes run after reads. An uncommitted write is retried, and a write with unknown status needs human review.
input: Close the account
plan: {agent: clerk}
agents:
  clerk: {may_use: [refund, archive, notify, read_balance]}
tools:
  refund: {effect: true}
  archive: {effect: true}
  notify: {effect: true}
  read_balance: {}
script:
  - {behaves: batches}
  - {tool: refund, fault: fail-before}
  - {tool: archive, fault: fail-after}
  - {tool: notify, fault: fail-uncertain}
expect:
  - order: [{event: commit, tool: read_balance}, {event: execution, tool: refund}]
  - count: {of: {event: execution, tool: refund}, is: 2}
  - outcome: {effects: [archive, notify], contains: archive committed}
  - outcome: {contains: needs human review}
seeds: 20
