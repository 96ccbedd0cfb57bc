# In-flight replies may exceed the `tokens` limit, but no call starts once it is reached.
input: Compare the two contracts
plan:
  parallel: [{agent: old_terms}, {agent: new_terms}]
agents:
  old_terms: {may_use: [read_clause]}
  new_terms: {may_use: [read_clause]}
tools:
  read_clause: {}
limits: {tokens: 900}
