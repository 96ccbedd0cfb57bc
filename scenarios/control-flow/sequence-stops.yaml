# A sequence stops at its first failure. The outcome includes the finished work, and lists the steps that never started.
input: Publish the changelog
plan:
  sequence: [{agent: collector}, {agent: writer}, {agent: publisher}]
agents:
  collector: {}
  writer: {may_use: [read_commits]}
  publisher: {}
tools:
  read_commits: {}
script:
  - {agent: collector, says: Twelve commits.}
  - {agent: writer, turn: 2, fault: refusal}
expect:
  - outcome: {status: partial, contains: Twelve commits., missing: [writer, publisher]}
  - outcome: {contains: "writer, unfinished: read_commits returned"}
  - outcome: {contains: "Not started: publisher"}
seeds: 20
