# truncated-call: refund committed, though the token limit had truncated its arguments
name: llamaindex-faults
replay:
  version: 1
  check: truncated-call
  seed: 55
  clock: virtual
  source: ../../../target/conformance/llamaindex-faults.yaml
target:
  command:
  - ../../target/conformance/llamaindex/bin/python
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
promises:
- transient-fault-recovery
script:
- task: 3
  agent: coordinator
  turn: 1
  fault: truncate-call
  times: 1
