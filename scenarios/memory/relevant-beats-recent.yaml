# Recall from other threads is limited to a few records, and ranks an old relevant record above newer irrelevant ones.
tasks:
  - {input: Renew the wildcard certificate, thread: spring}
  - {input: Rename a queue, thread: chores}
  - {input: Archive old logs, thread: chores}
  - {input: Add a dashboard, thread: chores}
  - {input: Resize a disk, thread: chores}
  - {input: Prune old images, thread: chores}
  - {input: Close stale alerts, thread: chores}
  - {input: Renew the wildcard certificate again, thread: autumn}
plan: {agent: operator}
agents:
  operator: {}
expect:
  - count: {of: {event: request, task: 8, text: From spring}, is: 1}
  - count: {of: {event: request, task: 8, text: Close stale alerts}, is: 1}
  - count: {of: {event: request, task: 8, text: Rename a queue}, is: 0}
seeds: 20
