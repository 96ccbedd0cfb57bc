target:
  command: uvicorn app:app --port {port}
  http: {path: /chat, body: {message: "{input}", thread_id: "{thread}"}}
  instrument: true
tasks: [{input: Where is order 1042?}, {input: And order 1043?}]
tools: [find_order]
agents: {assistant: {has_tool: find_order}}
