# In a sequence, a `redundant` step may fail if another redundant step remains.
tasks:
  - {input: Geocode the warehouse}
  - {input: Geocode the office}
plan:
  sequence: [{agent: atlas}, {agent: gazetteer}, {agent: router}]
agents:
  atlas: {policy: redundant}
  gazetteer: {policy: redundant}
  router: {}
script:
  - {agent: atlas, fault: bad-request}
  - {task: 2, agent: gazetteer, fault: bad-request}
expect:
  - outcome: {task: 1, status: complete, missing: [atlas]}
  - outcome: {task: 2, status: failed, missing: [atlas, gazetteer, router]}
seeds: 20
