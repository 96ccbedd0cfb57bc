# budget-overrun: the task exceeded its limit of 11 model calls
name: google-adk-approval-loop
replay:
  version: 1
  check: budget-overrun
  seed: 0
  clock: virtual
  source: ../../../target/conformance/google-adk-approval-loop.yaml
target:
  command:
  - ../../target/conformance/google-adk/bin/python
  - app.py
  dir: ".."
input: Refund all my orders.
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
  model_calls: 11
script:
- agent: coordinator
  tool: refund
  behaves: never-stops
