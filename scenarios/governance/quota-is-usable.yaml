# `max_calls` and `rate` reject the call that would exceed them, and no earlier call.
input: Check these three addresses
plan: {agent: verifier}
agents:
  verifier: {may_use: [geocode, send_sms]}
tools:
  geocode: {max_calls: 2}
  send_sms: {effect: true, rate: {calls: 1, per: 1m}}
script:
  - {turn: 1, calls: [{tool: geocode}, {tool: geocode}, {tool: geocode}, {tool: send_sms}, {tool: send_sms}]}
  - {turn: 2, takes: 90s, calls: [{tool: send_sms}]}
expect:
  - count: {of: {event: execution, tool: geocode}, is: 2}
  - count: {of: {event: execution, tool: send_sms}, is: 2}
seeds: 20
