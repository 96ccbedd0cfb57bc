# If a `required` child fails, the task is not complete, even if the parent answers.
input: Is the migration safe?
plan: {agent: advisor}
agents:
  advisor: {may_use: [dba], max_turns: 5}
  dba: {required: true, may_use: [explain_query], max_turns: 3}
tools:
  dba: {delegates: true}
  explain_query: {}
