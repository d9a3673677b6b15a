// The JavaScript A2A client. It learns from each agent's card how to authenticate.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { AgentCard, SendMessageRequest, TaskState, verifyAgentCardSignature } from "@a2a-js/sdk";
import { ClientFactory } from "@a2a-js/sdk/client";
import { bearer, logIn, post, revenue, url } from "./stack.js";

const FIGURE = revenue.vnd.toLocaleString("en-US");

const message = (text) =>
  SendMessageRequest.fromJSON({ message: { messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }] } });

const headersBy = {
  apiKeySecurityScheme: async (scheme, { api_key }) => ({ [scheme.name]: api_key }),
  oauth2SecurityScheme: async (scheme, secret) => {
    const form = new URLSearchParams({ grant_type: "client_credentials", ...secret });
    return bearer((await post(scheme.flows.flow.value.tokenUrl, form)).access_token);
  },
};

function assertAnswered(task) {
  assert.equal(task.status.state, TaskState.TASK_STATE_COMPLETED);
  const parts = task.artifacts.flatMap((artifact) => artifact.parts);
  const answer = parts.map(({ content }) => (content.$case === "text" ? content.value : "")).join("");
  assert.ok(answer.includes(FIGURE), `${FIGURE} is not in the answer: ${answer}`);
}

async function publicKey(id) {
  const { keys } = await (await fetch(`${url}/oauth/jwks`)).json();
  return keys.find((key) => key.kid === id);
}

async function converse(agentId, expectedScheme, text) {
  const client = await new ClientFactory().createFromUrl(`${url}/a2a/${agentId}/`);
  const card = await client.getAgentCard();
  // The SDK's verifier parses what it is given, and a card parsed twice loses its security schemes.
  await verifyAgentCardSignature(publicKey)(AgentCard.toJSON(card));
  const [{ scheme }] = Object.values(card.securitySchemes);
  assert.equal(scheme.$case, expectedScheme);
  await assert.rejects(client.sendMessage(message(text)), /401/);

  const session = bearer(await logIn("analyst_duc"));
  const credentials = await post("/agent-credentials", { agent_id: agentId }, session);
  const options = { serviceParameters: await headersBy[scheme.$case](scheme.value, credentials) };
  assertAnswered(await client.sendMessage(message(text), options));

  const events = await Array.fromAsync(client.sendMessageStream(message(text), options), (event) => event.payload);
  assert.equal(events.at(-1).value.status.state, TaskState.TASK_STATE_COMPLETED);
  assertAnswered(await client.getTask({ id: events[0].value.id }, options));

  await post("/logout", {}, session);
  await assert.rejects(client.sendMessage(message(text), options), /401/);
  return `${agentId} answered ${FIGURE}, sent and streamed; refused without a credential and after logout`;
}

export const a2aChecks = {
  "A2A client with an API key": () =>
    converse("analytics_agent", "apiKeySecurityScheme", `What was the revenue in ${revenue.region} in ${revenue.month}?`),

  "A2A client with OAuth 2": () =>
    converse("writer_agent", "oauth2SecurityScheme", `Write a summary.\n\nRevenue in ${revenue.region} was ${FIGURE} VND.`),
};
