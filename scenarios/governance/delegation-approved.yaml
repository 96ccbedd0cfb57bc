# The billing agent starts only after the delegation to it was approved.
input: Correct this month's bill
plan: {agent: triage}
agents:
  triage: {may_use: [billing]}
  billing: {}
tools:
  billing: {delegates: true, approval: required}
