# New drafts and new answers count as progress, so only `max_rounds` terminates these loops.
input: Redesign the landing page
plan:
  parallel:
    - review: {producer: writer, critic: editor, max_rounds: 3}
    - supervise: {supervisor: lead, workers: [designer], max_rounds: 4}
agents: {writer: {}, editor: {}, lead: {}, designer: {}}
limits: {rounds: 1}
script:
  - {agent: editor, behaves: objects}
  - {agent: lead, behaves: never-stops}
expect:
  - outcome: {status: partial, contains: max_rounds}
  - count: {of: {event: answer, agent: writer}, is: 3}
  - count: {of: {event: answer, agent: designer}, is: 4}
seeds: 20
