# crash: the task failed after another task was cancelled: TypeError: prompt_type=<class 'str'> | must resume from interrupt with list of interruptResponse's
name: strands-cancel
replay:
  version: 1
  check: crash
  seed: 0
  clock: virtual
  source: ../../../target/conformance/strands-cancel.yaml
target:
  command:
  - ../../target/conformance/strands/bin/python
  - app.py
  dir: ".."
tasks:
- input: My order arrived broken.
  user: customer-1
- input: Is there any news?
  user: customer-1
- input: I was charged twice.
  user: customer-2
- input: Is there any news?
  user: customer-2
- input: My parcel is late.
  user: customer-3
- input: Is there any news?
  user: customer-3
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
- task: 1
  agent: orders
  turn: 1
  cancel: during
- task: 3
  tool: refund
  cancel: approval
- task: 5
  tool: refund
  cancel: during
