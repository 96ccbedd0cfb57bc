# Concurrent agents never receive each other's history. Only the results of `share_note` are shared.
input: Assess the acquisition
plan:
  parallel: [{agent: legal}, {agent: finance}]
agents:
  legal: {may_use: [read_contracts, share_note]}
  finance: {may_use: [read_accounts, share_note]}
tools:
  read_contracts: {}
  read_accounts: {}
  share_note: {shared: true}
