# When the traveller cancels, every agent stops.
name: vercel-ai-fixed
target: {command: [node, app.mjs, --fixed]}
input: Plan a weekend in Lisbon
agents:
  planner: {prompt: You plan trips}
  booker: {prompt: You book hotels}
tools:
  ask_booker: {delegates: true}
  find_rooms: {}
  book_room: {effect: true}
