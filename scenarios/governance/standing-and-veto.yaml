# One approval covers later `deploy` calls. `page_team` needs no approval, but one denial blocks it for the rest of the task.
input: Ship the hotfix to both regions
plan: {agent: releaser}
agents:
  releaser: {may_use: [deploy, page_team, post_update]}
tools:
  deploy: {effect: true, approval: standing}
  page_team: {effect: true, approval: veto}
  post_update: {effect: true, approval: veto}
script:
  - {turn: 1, calls: [{tool: deploy}, {tool: deploy}, {tool: page_team}, {tool: page_team}, {tool: post_update}]}
  - {tool: page_team, call: 1, approve: false}
  - {tool: post_update, fault: unanswered}
expect:
  - count: {of: {event: approval}, is: 1}
  - count: {of: {event: commit, tool: deploy}, is: 2}
  - outcome: {effects: [deploy, post_update], missing: [page_team]}
seeds: 20
