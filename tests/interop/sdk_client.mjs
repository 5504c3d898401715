// An editor on the official TypeScript SDK, for the scripted agent. It prints what happened as one JSON object.
//   sdk_client.mjs stdio COMMAND…
//   sdk_client.mjs header|subprotocol URL     with the token in $TOKEN
import { spawn } from "node:child_process";
import { Readable, Writable } from "node:stream";

import * as acp from "@agentclientprotocol/sdk";
import { createWebSocketStream } from "@agentclientprotocol/sdk/experimental/ws-client";
import { WebSocket } from "ws";

const token = process.env.TOKEN;
const transports = {
  stdio(command, ...args) {
    const bridge = spawn(command, args, { stdio: ["pipe", "pipe", "inherit"] });
    return acp.ndJsonStream(Writable.toWeb(bridge.stdin), Readable.toWeb(bridge.stdout));
  },
  header: (url) => createWebSocketStream(url, { WebSocket, headers: { Authorization: `Bearer ${token}` } }),
  // Node's own WebSocket, like a browser's, cannot send a header.
  subprotocol: (url) => createWebSocketStream(url, { protocols: [`bearer.${token}`] }),
};
const [transport, ...target] = process.argv.slice(2);
const { agent, client } = acp.methods;
const waiting = Promise.withResolvers();
let said = [];

async function converse(gateway) {
  const where = { cwd: process.cwd(), mcpServers: [] };
  const { agentInfo } = await gateway.request(agent.initialize, { protocolVersion: acp.PROTOCOL_VERSION });
  const { sessionId } = await gateway.request(agent.session.new, where);
  const prompt = (text) => gateway.request(agent.session.prompt, { sessionId, prompt: [{ type: "text", text }] });

  const approved = await prompt("!say(ask())");
  const turn = prompt("!say('waiting'); wait_for_cancel()");
  await waiting.promise;
  await gateway.notify(agent.session.cancel, { sessionId });
  const stopReasons = [approved.stopReason, (await turn).stopReason];

  const live = said;
  said = [];
  await gateway.request(agent.session.load, { sessionId, ...where });
  const { sessions } = await gateway.request(agent.session.list, {});
  const listed = sessions.some((session) => session.sessionId === sessionId);
  return { agent: agentInfo.name, stopReasons, live, replayed: said, listed };
}

const report = await acp
  .client({ name: "interop" })
  .onRequest(client.session.requestPermission, ({ params }) => ({
    outcome: { outcome: "selected", optionId: params.options.find(({ kind }) => kind === "allow_once").optionId },
  }))
  .onNotification(client.session.update, ({ params: { update } }) => {
    if (update.sessionUpdate !== "agent_message_chunk") return;
    said.push(update.content.text);
    if (update.content.text === "waiting") waiting.resolve();
  })
  .connectWith(transports[transport](...target), converse);

process.stdout.write(JSON.stringify(report), () => process.exit());
