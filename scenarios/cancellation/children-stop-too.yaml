# Cancelling a task cancels its child agents, and the outcome lists their committed side effects.
input: Enter this week's payments
plan: {agent: controller}
agents:
  controller: {may_use: [clerk]}
  clerk: {may_use: [read_statement, write_entry]}
tools:
  clerk: {delegates: true}
  read_statement: {}
  write_entry: {effect: true}
promises: [effects]
