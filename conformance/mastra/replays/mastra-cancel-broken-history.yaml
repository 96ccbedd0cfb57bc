# broken-history: a provider would refuse a request of coordinator: Item 'rs_0ac93c1d13c24f47' of type 'reasoning' was provided without its required following item.
name: mastra-cancel
replay:
  version: 1
  check: broken-history
  seed: 0
  clock: virtual
  source: ../../../target/conformance/mastra-cancel.yaml
target:
  command:
  - node
  - app.mjs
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
