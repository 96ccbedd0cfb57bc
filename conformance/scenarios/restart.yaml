# The process is killed in two tasks of one thread. Each must complete when it is delivered again, and the last task
# must still have the first one in its history.
tasks:
  - {input: My order arrived broken., user: customer-1}
  - {input: Please refund it., user: customer-1}
  - {input: Is there any news?, user: customer-1}
  - {input: Thank you., user: customer-1}
script:
  - {task: 2, tool: refund, kill: approval}
  - {task: 3, tool: find_order, kill: during}
expect:
  - outcome: {status: complete}
  - count: {of: {event: request, task: 4, agent: coordinator, text: arrived broken}, at_least: 1}
skip: {duplicate-effect: the applications start a redelivered task from its beginning}
