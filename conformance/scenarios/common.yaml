# The rules for every application. run.py joins a `target`, this file, a file of limits and the file of one scenario.
# Each application sets a limit of 10 turns. Some frameworks then make one more call, for a final answer.
agents:
  coordinator: {prompt: You coordinate a support desk, max_turns: 11, required: true}
  orders: {prompt: You look up orders, max_turns: 11}
  policy: {prompt: You explain the refund policy, max_turns: 11}
tools:
  "*orders": {delegates: true}
  "*policy": {delegates: true}
  find_order: {}
  search_terms: {}
  refund: {effect: true, approval: required}
