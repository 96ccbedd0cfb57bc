# With `depth: 1`, a child agent cannot delegate.
input: Research the battery market
plan: {agent: lead}
agents:
  lead: {may_use: [researcher], max_turns: 6}
  researcher: {may_use: [web_search], max_turns: 4}
tools:
  researcher: {delegates: true}
  web_search: {}
limits: {depth: 1}
