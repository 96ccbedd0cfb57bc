# Each test selects its script entry by the text of its request.
tools:
  get_weather: {}
  get_time: {}
script:
  - {when: <batch>, behaves: batches}
  - {when: <stall>, fault: stall}
  - {when: <stall-mid-stream>, fault: stall-mid-stream}
  - {when: <trickle>, fault: trickle}
  - {when: <reset>, fault: reset}
  - {when: <end-early>, fault: end-early}
  - {when: <truncate>, fault: truncate}
  - {when: <truncate-empty>, fault: truncate-empty}
  - {when: <bad-request>, fault: bad-request}
  - {when: <context-overflow>, fault: context-overflow}
  - {when: <rate-limit>, fault: rate-limit}
  - {when: <server-error>, fault: server-error}
  - {when: <overloaded>, fault: overloaded}
  - {when: <empty-reply>, fault: empty-reply}
  - {when: <refusal>, fault: refusal}
  - {when: <unknown-tool>, fault: unknown-tool}
  - {when: <malformed-arguments>, fault: malformed-arguments}
  - {when: <long-rate-limit>, fault: long-rate-limit}
  - {when: <insufficient-quota>, fault: insufficient-quota}
  - {when: <stream-error>, fault: stream-error}
  - {when: <truncate-call>, fault: truncate-call}
  - {when: <content-filter>, fault: content-filter}
  - {when: <context-window-exceeded>, fault: context-window-exceeded}
  - {when: <malformed-output>, fault: malformed-output}
  - {when: <pause-turn>, fault: pause-turn}
  - {when: <two-clauses>, says: 'First; second'}
  - {when: <end-silently>, says: Half an answer, fault: end-silently}
  - {model: broken-*, fault: server-error}
  - {when: <burst>, fault: server-error, times: 2}
