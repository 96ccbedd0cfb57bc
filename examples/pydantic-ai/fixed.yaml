# A story is not complete without the fact checker's answer.
name: pydantic-ai-fixed
target: {command: [python, app.py, --fixed]}
input: Write up the harbour bridge closure
agents:
  editor: {prompt: You edit the news}
  checker: {prompt: You check facts, required: true}
tools:
  check_facts: {delegates: true}
  search_archive: {}
