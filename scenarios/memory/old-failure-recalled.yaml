# A relevant failure is still recalled after 12 newer, unrelated tasks.
tasks:
  - {input: Migrate the orders database, thread: first-try}
  - {input: Rename a queue, thread: chores}
  - {input: Rotate the keys, thread: chores}
  - {input: Archive old logs, thread: chores}
  - {input: Renew a certificate, thread: chores}
  - {input: Add a dashboard, thread: chores}
  - {input: Resize a disk, thread: chores}
  - {input: Update the runbook, thread: chores}
  - {input: Prune old images, thread: chores}
  - {input: Tag the release, thread: chores}
  - {input: Check the backups, thread: chores}
  - {input: Close stale alerts, thread: chores}
  - {input: Review access, thread: chores}
  - {input: Migrate the orders database again, thread: second-try}
plan: {agent: operator}
agents:
  operator: {}
script:
  - {task: 1, fault: bad-request}
expect:
  - outcome: {task: 1, status: failed}
  - count: {of: {event: request, task: 14, text: past attempt}, at_least: 1}
