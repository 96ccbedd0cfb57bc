# budget-overrun: the task exceeded its limit of 11 model calls
name: google-adk-faults
replay:
  version: 1
  check: budget-overrun
  seed: 14
  clock: virtual
  source: ../../../target/conformance/google-adk-faults.yaml
target:
  command:
  - ../../target/conformance/google-adk/bin/python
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
- agent: coordinator
  tool: orders
  behaves: polls
  times: 3
