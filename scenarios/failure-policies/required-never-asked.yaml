# If the `required` agent is never called, the outcome is `partial`, and memory records that status.
input: Is the migration safe?
plan: {agent: advisor}
agents:
  advisor: {may_use: [dba]}
  dba: {required: true}
tools:
  dba: {delegates: true}
script:
  - {agent: advisor, behaves: stops-early}
expect:
  - outcome: {status: partial, missing: [dba]}
  - count: {of: {event: memory, text: "The outcome was: partial"}, is: 1}
seeds: 20
