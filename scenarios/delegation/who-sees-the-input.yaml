# A child agent receives only its goal. A handoff target also receives the user's input.
input: My parcel never came
plan: {agent: lead}
agents:
  lead: {may_use: [tracker]}
  tracker: {may_use: [claims]}
  claims: {}
tools:
  tracker: {delegates: true}
  claims: {handoff: true}
expect:
  - count: {of: {event: request, agent: tracker, text: My parcel}, is: 0}
  - count: {of: {event: request, agent: claims, text: My parcel}, is: 1}
seeds: 20
