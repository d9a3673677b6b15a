// mcp-remote, the bridge by which a client that speaks only stdio, such as Claude Desktop, reaches a URL.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { ANALYTICS, analyticsToken, assertRevenue, assertToolsOf, revenue, scratch } from "./stack.js";

export const bridgeChecks = {
  "mcp-remote from stdio": async () => {
    const client = new Client({ name: "outside-clients", version: "1.0.0" });
    await client.connect(
      new StdioClientTransport({
        command: process.execPath,
        args: ["node_modules/mcp-remote/dist/proxy.js", ANALYTICS, "--header", "Authorization:${AUTHORIZATION}"],
        env: { AUTHORIZATION: `Bearer ${await analyticsToken("analyst_mai")}`, MCP_REMOTE_CONFIG_DIR: scratch },
        stderr: "ignore",
      }),
    );
    try {
      const call = { name: "query_revenue", arguments: { region: revenue.region, month: revenue.month } };
      return `${assertToolsOf("analyst_mai", await client.listTools())}; ${assertRevenue(await client.callTool(call))}`;
    } finally {
      await client.close();
    }
  },
};
