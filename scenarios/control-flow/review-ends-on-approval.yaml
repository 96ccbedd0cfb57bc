# The writer receives the critic's feedback, and the first approval ends the review. A critic failure is not an approval.
tasks:
  - {input: Write the release note}
  - {input: Write the upgrade guide, thread: guide}
plan:
  review: {producer: writer, critic: editor}
agents: {writer: {}, editor: {}}
script:
  - {task: 1, agent: editor#1, calls: [{tool: verdict, args: {approved: false, feedback: Too long.}}]}
  - {task: 2, agent: editor, fault: bad-request}
expect:
  - outcome: {task: 1, status: complete}
  - count: {of: {event: answer, task: 1, agent: writer}, is: 2}
  - count: {of: {event: request, task: 1, agent: writer, text: Too long.}, is: 1}
  - outcome: {task: 2, status: partial, missing: [editor]}
seeds: 20
