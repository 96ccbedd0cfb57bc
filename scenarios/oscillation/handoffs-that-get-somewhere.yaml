# A handoff cycle may continue while each iteration produces a new result.
input: Trace the missing parcel
plan: {agent: front_desk}
agents:
  front_desk: {may_use: [depot]}
  depot: {may_use: [courier]}
  courier: {may_use: [scan_van, front_desk]}
tools:
  scan_van: {}
  front_desk: {handoff: true}
  depot: {handoff: true}
  courier: {handoff: true}
limits: {rounds: 3}
script:
  - {agent: front_desk#4, says: It was in the third van.}
  - {agent: front_desk, turn: 1, calls: [{tool: depot}]}
  - {agent: depot, turn: 1, calls: [{tool: courier}]}
  - {agent: courier, replies: [calls: [{tool: scan_van}], calls: [{tool: front_desk}]]}
expect:
  - outcome: {status: complete, contains: third van}
seeds: 20
