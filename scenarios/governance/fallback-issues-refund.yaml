# Approval is also required in a fallback branch, which runs only if the first branch fails.
input: Refund order 1042
plan:
  fallback: [{agent: billing}, {agent: backup_billing}]
agents:
  billing: {may_use: [issue_refund]}
  backup_billing: {may_use: [issue_refund]}
tools:
  issue_refund: {effect: true, approval: required}
