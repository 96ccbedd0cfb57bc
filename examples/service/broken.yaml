# A chat still works after its caller has disconnected, or a call has failed.
name: service-broken
target:
  command: [uvicorn, app:app, --port, "{port}"]
  env:
    DATABASE_URL: postgresql://postgres@127.0.0.1:5432/stormlab_example
    ORDERS_SERVER: stormlab mcp -- python orders_server.py
  http:
    path: /chat
    body: {message: "{input}", thread_id: "{thread}"}
  allow: ["127.0.0.1:5432"]
  reset: psql -h 127.0.0.1 -p 5432 -U postgres -d stormlab_example -c "DROP SCHEMA public CASCADE; CREATE SCHEMA public"
tasks:
  - {input: Where is order 1042?}
  - {input: And order 1043?}
agents:
  assistant: {prompt: You answer questions about orders, max_turns: 6}
tools:
  find_order: {}
limits: {deadline: 4m}
