# A transient fault is retried, for at most three attempts in total. A `bad-request` error is not retried.
tasks:
  - {input: Summarise Monday's calls}
  - {input: Summarise Tuesday's calls}
  - {input: Summarise Wednesday's calls}
plan: {agent: analyst}
agents:
  analyst: {}
script:
  - {task: 1, fault: rate-limit, times: 2}
  - {task: 2, fault: overloaded}
  - {task: 3, fault: bad-request}
expect:
  - outcome: {task: 1, status: complete}
  - count: {of: {event: request, task: 2}, is: 3}
  - count: {of: {event: request, task: 3}, is: 1}
seeds: 20
