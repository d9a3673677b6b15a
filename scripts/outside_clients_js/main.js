// Started by scripts/outside_clients.py. A check throws, or returns a few words on what it saw.
import { setTimeout as sleep } from "node:timers/promises";
import { a2aChecks } from "./a2a.js";
import { bridgeChecks } from "./bridge.js";
import { conformanceChecks } from "./conformance.js";
import { inspectorChecks } from "./inspector.js";
import { mcpChecks } from "./mcp.js";
import { PATIENCE_MS } from "./stack.js";

const checks = Object.entries({ ...conformanceChecks, ...inspectorChecks, ...mcpChecks, ...bridgeChecks, ...a2aChecks });
const tooSlow = () => sleep(PATIENCE_MS).then(() => Promise.reject(new Error("It did not finish in time.")));

// The clients warn of the refusals that the checks ask for.
console.warn = () => {};

let failed = 0;
for (const [name, check] of checks) {
  try {
    console.log(`ok    ${name}: ${await Promise.race([check(), tooSlow()])}`);
  } catch (error) {
    failed += 1;
    console.log(`FAIL  ${name}: ${String(error.message).replace(/\s+/g, " ").slice(0, 1000)}`);
  }
}
console.log(`${checks.length - failed} of ${checks.length} checks passed.`);
process.stdout.write("", () => process.exit(failed ? 1 : 0));
