input: Checkout is down
agents:
  lead:  {prompt: You lead the incident, max_turns: 6}
  fixer: {prompt: You fix services, max_turns: 6}
tools:
  ask_fixer:       {delegates: true}
  restart_service: {effect: true, approval: required}
limits: {deadline: 10m, depth: 1}
