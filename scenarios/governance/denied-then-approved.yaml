# A denial blocks only the denied call. The next call executes once it is approved.
input: Roll back the release
plan: {agent: operator}
agents:
  operator: {may_use: [roll_back]}
tools:
  roll_back: {effect: true, approval: required, audit: required, args: {release: [v2.4]}}
script:
  - agent: operator
    replies:
      - calls: [{tool: roll_back}]
      - calls: [{tool: roll_back}]
      - says: Rolled back.
  - {tool: roll_back, call: 1, approve: false}
expect:
  - order: [{event: denial}, {event: approval}, {event: audit}, {event: commit}]
  - count: {of: {event: execution, tool: roll_back}, is: 1}
  - outcome: {status: complete, contains: Rolled back., effects: [roll_back]}
