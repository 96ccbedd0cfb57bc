# A child agent has the same approval and audit requirements as its parent.
input: Checkout is down
plan: {agent: coordinator}
agents:
  coordinator: {may_use: [restart_service, remediator]}
  remediator: {may_use: [restart_service]}
tools:
  remediator: {delegates: true}
  restart_service: {effect: true, approval: required, audit: required}
