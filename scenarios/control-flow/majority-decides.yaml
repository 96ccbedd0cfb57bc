# `majority` succeeds with three of five answers, without waiting for the fifth agent. Two answers are insufficient.
tasks:
  - {input: Review the login patch}
  - {input: Review the billing patch}
plan:
  majority: [{agent: style}, {agent: tests}, {agent: security}, {agent: speed}, {agent: docs}]
agents: {style: {}, tests: {}, security: {}, speed: {}, docs: {}}
script:
  - {agent: speed, fault: bad-request}
  - {task: 1, agent: docs, fault: stall}
  - {task: 2, agent: docs, fault: bad-request}
  - {task: 2, agent: security, fault: bad-request}
expect:
  - outcome: {task: 1, status: complete, contains: "docs: cancelled"}
  - outcome: {task: 2, status: partial}
seeds: 20
