"""The collector of `lib.tracing`, with fixed keys, a record of the wire, and failures to order."""

import gzip

from starlette.responses import Response

from lib.tracing import collector

PUBLIC_KEY = "pk-lf-for-tests"
SECRET_KEY = "sk-lf-for-tests"


class Collector(collector.Collector):
    """Give `settings` to a process as its environment. Tracing cannot be undone, so let it be a new one."""

    def __init__(self, status=200, public_key=PUBLIC_KEY):
        super().__init__()
        self.public_key, self.secret_key = public_key, SECRET_KEY
        self.status = status
        self.refusals = []
        self.raw = b""
        self.headers = []

    async def receive(self, request):
        if self.status != 200:
            return Response(status_code=self.status)
        body = gzip.decompress(await request.body())
        if body and self.refusals:
            return self.refusals.pop(0)
        self.headers.append(dict(request.headers))
        self.raw += body
        return await super().receive(request)
