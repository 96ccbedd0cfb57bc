# If a task completes despite a failed agent, a lesson record names that agent. A task with no failure writes no lesson.
tasks:
  - {input: Plan a weekend in Rome}
  - {input: Plan a weekend in Oslo}
plan:
  sequence: [{agent: weather}, {agent: planner}]
agents:
  weather: {policy: optional}
  planner: {}
script:
  - {task: 1, agent: weather, fault: bad-request}
expect:
  - count: {of: {event: memory, task: 1, text: "weather: the model failed"}, is: 1}
  - count: {of: {event: memory, task: 2}, is: 1}
  - count: {of: {event: request, task: 2, agent: planner, text: Rome}, is: 1}
seeds: 20
