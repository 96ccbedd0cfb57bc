# broken-history: a provider would refuse a request of coordinator: Item 'rs_599ca58a9555db99' of type 'reasoning' was provided without its required following item.
name: pydantic-ai-faults
replay:
  version: 1
  check: broken-history
  seed: 621
  clock: virtual
  source: ../../../target/conformance/pydantic-ai-faults.yaml
target:
  command:
  - ../../target/conformance/pydantic-ai/bin/python
  - app.py
  dir: ".."
tasks:
- input: My order arrived broken.
  user: customer-1
  thread: support
- input: I was charged twice.
  user: customer-2
  thread: support
  overlap: true
- input: Is there any news?
  user: customer-1
  thread: support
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
promises:
- transient-fault-recovery
script:
- task: 3
  agent: coordinator
  turn: 1
  fault: empty-reply
  times: 1
