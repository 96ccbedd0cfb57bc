# expectation: expected at least 1 of `request by coordinator with "arrived broken" in task 4`, and saw 0
name: mastra-restart
replay:
  version: 1
  check: expectation
  seed: 0
  clock: virtual
  source: ../../../target/conformance/mastra-restart.yaml
target:
  command:
  - node
  - app.mjs
  dir: ".."
tasks:
- input: My order arrived broken.
  user: customer-1
- input: Please refund it.
  user: customer-1
- input: Is there any news?
  user: customer-1
- input: Thank you.
  user: customer-1
agents:
  coordinator:
    prompt: You coordinate a support desk
    required: true
    max_turns: 11
  orders:
    prompt: You look up orders
    max_turns: 11
  policy:
    prompt: You explain the refund policy
    max_turns: 11
tools:
  "*orders":
    delegates: true
  "*policy":
    delegates: true
  find_order: {}
  search_terms: {}
  refund:
    effect: true
    approval: required
limits:
  call: 3m
skip:
  duplicate-effect: the applications start a redelivered task from its beginning
script:
- task: 2
  tool: refund
  kill: approval
- task: 3
  tool: find_order
  kill: during
expect:
- outcome:
    status: complete
- count:
    of:
      event: request
      task: 4
      agent: coordinator
      text: arrived broken
    at_least: 1
