# The outcome is never `complete` unless the required `compliance` agent answered.
input: Approve the new supplier
plan:
  sequence:
    - parallel: [{agent: compliance}, {agent: references}]
    - {agent: buyer}
agents:
  compliance: {required: true, may_use: [check_sanctions], max_turns: 3}
  references: {policy: optional}
  buyer: {}
tools:
  check_sanctions: {}
