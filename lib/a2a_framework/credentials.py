"""The client's side of the two schemes: from a session, the header that one agent asks for."""

from collections.abc import Awaitable, Callable

from lib.a2a_framework.cards import API_KEY_HEADER
from lib.identity import Credential, SessionToken
from lib.identity.client import IdentityClient, RenewingToken, bearer
from lib.identity.session import token_of

KEPT_CREDENTIALS = 10_000

Headers = dict[str, str]


class Keyring:
    """Asks for the credentials of each session and agent once, and renews OAuth tokens unasked."""

    def __init__(self, identity: IdentityClient) -> None:
        self._identity = identity
        self._kept: dict[tuple[str, str], Callable[[], Awaitable[Headers]]] = {}

    async def headers(self, session: SessionToken, agent_id: str) -> Headers:
        key = token_of(session), agent_id
        if key not in self._kept:
            self._kept[key] = await self._derive(session, agent_id)
            if len(self._kept) > KEPT_CREDENTIALS:
                del self._kept[next(iter(self._kept))]
        return await self._kept[key]()

    def discard(self, session: SessionToken, agent_id: str) -> None:
        self._kept.pop((token_of(session), agent_id), None)

    async def _derive(self, session: SessionToken, agent_id: str) -> Callable[[], Awaitable[Headers]]:
        made = await self._identity.agent_credentials(session, agent_id)
        client_id, secret = str(made.client_id), str(made.client_secret)
        token = RenewingToken(lambda: self._identity.token_for_client(client_id, secret))

        async def headers() -> Headers:
            if made.api_key:
                return {API_KEY_HEADER: made.api_key}
            return {name: Credential(value) for name, value in bearer(await token()).items()}

        return headers
