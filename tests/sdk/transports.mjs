// An application that calls the model over HTTP/2 and then over a WebSocket, at the origin in its first argument.
// It prints how each call ended.

import { on, once } from "node:events";
import { connect } from "node:http2";
import process from "node:process";
import { json } from "node:stream/consumers";

const origin = process.argv[2];
const TIMEOUT_MILLISECONDS = 60_000;

/** @param {AbortSignal} signal */
async function callOverHttp2(signal) {
  const session = connect(origin);
  try {
    const stream = session.request({ ":method": "POST", ":path": "/model/first/converse" }, { signal });
    stream.end(JSON.stringify({ messages: [{ role: "user", content: [{ text: "One" }] }] }));
    return (await json(stream)).stopReason;
  } finally {
    session.close();
  }
}

/** @param {AbortSignal} signal */
async function callOverWebSocket(signal) {
  const socket = new globalThis.WebSocket(`${process.env.GATEWAY}/responses`);
  try {
    await once(socket, "open");
    socket.send(JSON.stringify({ type: "response.create", model: "second", input: "Two" }));
    for await (const [{ data }] of on(socket, "message", { signal })) {
      const { type, response } = JSON.parse(data);
      if (type === "response.completed") return response.status;
    }
  } finally {
    socket.close();
  }
}

for (const call of [callOverHttp2, callOverWebSocket]) {
  process.stdout.write(`${await call(globalThis.AbortSignal.timeout(TIMEOUT_MILLISECONDS)).catch(() => "timeout")};`);
}
