# Every refund needs its own approval, whichever agent makes it.
name: openai-agents-fixed
target: {command: [python, app.py, --fixed]}
input: I was charged twice for order 1042
agents:
  desk: {prompt: You staff the help desk}
  billing: {prompt: You settle billing disputes}
tools:
  refund: {effect: true, approval: required}
  transfer_to_billing: {delegates: true}
