# Three users cancel a task, each at another point, and then send a follow-up.
tasks:
  - {input: My order arrived broken., user: customer-1}
  - {input: Is there any news?, user: customer-1}
  - {input: I was charged twice., user: customer-2}
  - {input: Is there any news?, user: customer-2}
  - {input: My parcel is late., user: customer-3}
  - {input: Is there any news?, user: customer-3}
script:
  - {task: 1, agent: orders, turn: 1, cancel: during}
  - {task: 3, tool: refund, cancel: approval}
  - {task: 5, tool: refund, cancel: during}
