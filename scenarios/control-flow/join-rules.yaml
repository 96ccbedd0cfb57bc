# `any` succeeds with the first mirror's answer, then `majority` with two of three answers. Remaining branches are cancelled.
input: Is this package safe to install?
plan:
  sequence:
    - any: [{agent: mirror_eu}, {agent: mirror_us}]
    - majority: [{agent: licences}, {agent: malware}, {agent: maintainers}]
agents:
  mirror_eu: {may_use: [download]}
  mirror_us: {may_use: [download]}
  licences: {}
  malware: {may_use: [scan]}
  maintainers: {}
tools:
  download: {}
  scan: {}
