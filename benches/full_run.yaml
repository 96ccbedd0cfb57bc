# Eight workers. Each has four turns of a model call under a timeout and a tool call, and then answers.
plan:
  parallel: [{agent: a}, {agent: b}, {agent: c}, {agent: d}, {agent: e}, {agent: f}, {agent: g}, {agent: h}]
agents:
  a: &worker {may_use: [search, read, compare, note]}
  b: *worker
  c: *worker
  d: *worker
  e: *worker
  f: *worker
  g: *worker
  h: *worker
tools: {search: {}, read: {}, compare: {}, note: {}}
limits: {call: 60s}
promises: [partial-results, effects]
# Every seed has the same uneven delays.
script: [{shuffle: 1}]
