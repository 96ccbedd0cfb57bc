# A stalled tool times out at the 1m `step` limit, and does not consume the task's whole `deadline`.
input: Write the morning briefing
plan:
  sequence: [{agent: news}, {agent: editor}]
agents:
  news: {may_use: [fetch_feed], policy: optional}
  editor: {}
tools:
  fetch_feed: {}
limits: {deadline: 10m, step: 1m, call: 30s}
