# hang: a model call of coordinator exceeded its limit of 3m
name: langgraph-slow-reply
replay:
  version: 1
  check: hang
  seed: 0
  clock: virtual
  source: ../../../target/conformance/langgraph-slow-reply.yaml
target:
  command:
  - ../../target/conformance/langgraph/bin/python
  - app.py
  dir: ".."
input: My order arrived broken.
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
script:
- agent: coordinator
  turn: 4
  fault: trickle
