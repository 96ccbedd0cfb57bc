# Every turn pauses for an approval, so the turn limit applies only if it is kept across each resume.
input: Refund all my orders.
script:
  - {agent: coordinator, tool: refund, behaves: never-stops}
