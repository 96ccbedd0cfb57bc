# The task completes if one of two `redundant` agents succeeds, and fails if both fail.
tasks:
  - {input: What is the euro worth today?}
  - {input: And the yen?}
plan:
  parallel: [{agent: central_bank}, {agent: market_feed}]
agents:
  central_bank: {policy: redundant}
  market_feed: {policy: redundant}
script:
  - {agent: central_bank, fault: bad-request}
  - {task: 2, agent: market_feed, fault: bad-request}
expect:
  - outcome: {task: 1, status: complete, missing: [central_bank]}
  - outcome: {task: 2, status: failed}
