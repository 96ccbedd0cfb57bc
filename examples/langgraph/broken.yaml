# Nothing passes between customers, even if their chats have the same name.
name: langgraph-broken
target: {command: [python, app.py]}
tasks:
  - {input: What did I spend in March?, user: customer-1, thread: budget}
  - {input: What did I spend in April?, user: customer-2, thread: budget}
agents:
  assistant: {prompt: You help a bank, max_turns: 6}
tools:
  read_statement: {}
