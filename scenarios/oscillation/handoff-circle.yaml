# A handoff cycle between two agents terminates at the `rounds` limit.
input: Who refunds the postage on a lost parcel?
plan: {agent: billing}
agents:
  billing: {may_use: [shipping], may_reach: [shipping]}
  shipping: {may_use: [billing], may_reach: [billing]}
tools:
  billing: {handoff: true}
  shipping: {handoff: true}
limits: {rounds: 2}
