# When the budget is exhausted, the outcome still includes the results of finished steps.
input: Prepare the board pack
plan:
  parallel: [{agent: revenue}, {agent: hiring}, {agent: risks}]
agents:
  revenue: {}
  hiring: {may_use: [query_people]}
  risks: {may_use: [read_register]}
tools:
  query_people: {}
  read_register: {}
promises: [partial-results]
limits: {model_calls: 9}
