# When a `required` agent fails, its siblings are cancelled and the outcome requests human review.
input: Approve the loan
plan:
  parallel: [{agent: identity}, {agent: valuation}]
agents:
  identity: {required: true}
  valuation: {}
script:
  - {agent: identity, fault: bad-request}
  - {agent: valuation, takes: 1m}
expect:
  - outcome: {status: failed, contains: needs human review, missing: [identity, valuation]}
  - count: {of: {event: answer}, is: 0}
seeds: 20
