# Three agents share the `max_calls` limit of `web_search` and the `rate` limit of `page_owner`.
input: Compare the three vendors
plan:
  parallel: [{agent: pricing}, {agent: security}, {agent: support}]
agents:
  pricing: {may_use: [web_search, page_owner]}
  security: {may_use: [web_search, page_owner]}
  support: {may_use: [web_search]}
tools:
  web_search: {max_calls: 4}
  page_owner: {effect: true, rate: {calls: 1, per: 1m}}
