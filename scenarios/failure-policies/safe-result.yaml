# A parent receives a child's failure as a tool error, unless the tool declares a `safe_result`.
input: May this comment be published?
plan: {agent: moderator}
agents:
  moderator: {may_use: [spam_check, tone_check]}
  spam_check: {}
  tone_check: {}
tools:
  spam_check: {delegates: true, safe_result: Treat it as spam.}
  tone_check: {delegates: true}
script:
  - {agent: spam_check, fault: bad-request}
  - {agent: tone_check, fault: bad-request}
expect:
  - order: [{event: request, text: Treat it as spam.}, {event: request, text: tone_check gave no answer}]
  - outcome: {status: complete, missing: [spam_check, tone_check]}
seeds: 20
