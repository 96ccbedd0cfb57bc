# An empty, truncated or refused reply starts the next branch, and the first valid answer ends the fallback.
input: Translate the invoice
plan:
  fallback: [{agent: small}, {agent: medium}, {agent: large}, {agent: largest}, {agent: human_desk}]
agents: {small: {required: true}, medium: {}, large: {}, largest: {}, human_desk: {}}
script:
  - {agent: small, fault: empty-reply}
  - {agent: medium, fault: truncate}
  - {agent: large, fault: refusal}
expect:
  - outcome: {status: complete, missing: [small, medium, large]}
  - count: {of: {event: answer, agent: largest}, is: 1}
  - count: {of: {event: request, agent: human_desk}, is: 0}
seeds: 20
