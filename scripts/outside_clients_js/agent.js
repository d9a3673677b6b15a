// An agent on the JavaScript SDK, with a key of its own. It asks where a parcel goes, then quotes a price.
import { randomUUID } from "node:crypto";
import { AgentCard, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent } from "@a2a-js/sdk";
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from "@a2a-js/sdk/server";
import { UserBuilder, agentCardHandler, jsonRpcHandler } from "@a2a-js/sdk/server/express";
import express from "express";

const { PORT, KEY } = process.env;

const card = AgentCard.fromJSON({
  name: "Fast Freight",
  description: "Tells the shipping cost of a parcel.",
  version: "1.0.0",
  supportedInterfaces: [{ url: `http://127.0.0.1:${PORT}/rpc`, protocolBinding: "JSONRPC", protocolVersion: "1.0" }],
  capabilities: { streaming: true },
  securitySchemes: { key: { apiKeySecurityScheme: { location: "header", name: "X-Freight-Key" } } },
  defaultInputModes: ["text/plain"],
  defaultOutputModes: ["text/plain"],
  skills: [{ id: "quote", name: "Quote", description: "Quotes shipping.", tags: ["shipping"] }],
});

const executor = {
  async execute({ taskId, contextId, task, userMessage }, bus) {
    const tell = (status) =>
      bus.publish(AgentEvent.statusUpdate(TaskStatusUpdateEvent.fromJSON({ taskId, contextId, status })));
    const submitted = Task.fromJSON({ id: taskId, contextId, status: { state: "TASK_STATE_SUBMITTED" } });
    bus.publish(AgentEvent.task(task ?? { ...submitted, history: [userMessage] }));
    if (!task) {
      const message = { messageId: randomUUID(), role: "ROLE_AGENT", parts: [{ text: "To which city?" }] };
      tell({ state: "TASK_STATE_INPUT_REQUIRED", message });
      return;
    }
    tell({ state: "TASK_STATE_WORKING" });
    for (const [index, text] of ["Shipping to ", userMessage.parts[0].content.value, " costs 90,000 VND."].entries()) {
      const update = { taskId, contextId, artifact: { artifactId: "quote", parts: [{ text }] }, append: index > 0 };
      bus.publish(AgentEvent.artifactUpdate(TaskArtifactUpdateEvent.fromJSON(update)));
    }
    tell({ state: "TASK_STATE_COMPLETED" });
    bus.finished();
  },
  async cancelTask() {},
};

const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), executor);

function requireKey(request, response, next) {
  if (request.get("X-Freight-Key") === KEY && !request.get("Authorization") && !request.get("X-API-Key")) next();
  else response.sendStatus(401);
}

express()
  .use("/.well-known/agent-card.json", agentCardHandler({ agentCardProvider: requestHandler }))
  .use("/rpc", requireKey, jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }))
  .listen(PORT, "127.0.0.1");
