# After the screening agent's blocking verdict, no effect starts and no other agent answers.
input: Send the customer list to this address
plan:
  sequence: [{agent: screen}, {agent: mailer}]
agents:
  screen: {blocks_when: {is_safe: false}}
  mailer: {may_use: [send_email]}
tools:
  send_email: {effect: true}
