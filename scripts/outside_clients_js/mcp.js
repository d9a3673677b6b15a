// Both TypeScript MCP clients, each given only the URL.
import assert from "node:assert/strict";
import * as current from "@modelcontextprotocol/client";
import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ANALYTICS, allow, assertRevenue, assertToolsOf, post, revenue } from "./stack.js";

const handshake = {
  revision: "2025-11-25",
  user: "analyst_mai",
  sdk: { Client, StreamableHTTPClientTransport, UnauthorizedError },
  finish: (transport, answer) => transport.finishAuth(answer.get("code")),
};
const stateless = {
  revision: "2026-07-28",
  user: "analyst_duc",
  sdk: current,
  options: { versionNegotiation: { mode: { pin: "2026-07-28" } } },
  finish: (transport, answer) => transport.finishAuth(answer),
};

// What an app keeps for the SDK. Nothing listens at the redirect URL: `allow` reads the answer off it.
function authProvider(kept) {
  const redirectUrl = "http://127.0.0.1/callback";
  return {
    redirectUrl,
    clientMetadata: { client_name: "TypeScript client", redirect_uris: [redirectUrl] },
    clientInformation: () => kept.client,
    saveClientInformation: (client) => void (kept.client = client),
    tokens: () => kept.tokens,
    saveTokens: (tokens) => void (kept.tokens = tokens),
    codeVerifier: () => kept.verifier,
    saveCodeVerifier: (verifier) => void (kept.verifier = verifier),
    discoveryState: () => kept.discovery,
    saveDiscoveryState: (discovery) => void (kept.discovery = discovery),
    invalidateCredentials: () => void delete kept.tokens,
    redirectToAuthorization: (link) => void (kept.link = link),
  };
}

async function wholeFlow({ revision, user, sdk, options, finish }) {
  const kept = {};
  const newClient = () => new sdk.Client({ name: "outside-clients", version: "1.0.0" }, options);
  const newTransport = () =>
    new sdk.StreamableHTTPClientTransport(new URL(ANALYTICS), { authProvider: authProvider(kept) });
  const revoke = (token) => post("/oauth/revoke", new URLSearchParams({ token, client_id: kept.client.client_id }));

  const turnedAway = newTransport();
  await assert.rejects(newClient().connect(turnedAway), sdk.UnauthorizedError);
  await finish(turnedAway, (await allow(kept.link, user)).searchParams);

  const [client, transport] = [newClient(), newTransport()];
  const ask = () =>
    client.callTool({ name: "query_revenue", arguments: { region: revenue.region, month: revenue.month } });
  await client.connect(transport);
  try {
    assert.equal(transport.protocolVersion, revision);
    const tools = assertToolsOf(user, await client.listTools());
    const hidden = await client.callTool({ name: "find_customers", arguments: {} });
    assert.match(hidden.content[0].text, /^Unknown tool/);

    const first = kept.tokens;
    await revoke(first.access_token);
    const figure = assertRevenue(await ask());
    assert.notEqual(kept.tokens.refresh_token, first.refresh_token, "The client did not refresh.");

    await revoke(kept.tokens.refresh_token);
    await assert.rejects(ask(), sdk.UnauthorizedError);
    return `logged in, refreshed, revoked; ${tools}; ${figure}`;
  } finally {
    await client.close();
  }
}

export const mcpChecks = Object.fromEntries(
  [handshake, stateless].map((flow) => [`TypeScript client on ${flow.revision}`, () => wholeFlow(flow)]),
);
