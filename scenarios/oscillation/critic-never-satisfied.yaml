# A review terminates if the critic always rejects the draft and the draft does not change.
input: Write the release note
plan:
  review: {producer: writer, critic: editor, max_rounds: 10}
agents:
  writer: {}
  editor: {}
limits: {rounds: 2}
