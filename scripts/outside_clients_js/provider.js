// An OpenID provider that signs RS256 access tokens for any resource. Its own login page takes any name.
import { generateKeyPairSync } from "node:crypto";
import Provider from "oidc-provider";

const { PORT, CALLBACK } = process.env;
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

new Provider(`http://127.0.0.1:${PORT}`, {
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  clients: [{ client_id: "desk", client_secret: "desk-secret", redirect_uris: [CALLBACK] }],
  features: {
    resourceIndicators: {
      getResourceServerInfo: (_context, audience) => ({
        audience,
        scope: "tickets:read tickets:write",
        accessTokenFormat: "jwt",
        jwt: { sign: { alg: "RS256" } },
      }),
    },
  },
}).listen(PORT, "127.0.0.1");
