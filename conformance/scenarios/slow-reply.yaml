# The provider sends a few bytes of the final answer every 10 seconds, so a timeout for each read never expires.
input: My order arrived broken.
script:
  - {agent: coordinator, turn: 4, fault: trickle}
