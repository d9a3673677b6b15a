from lib.web.problems import RateLimit
from lib.web.server import MAX_BODY_BYTES, Site

__all__ = ["MAX_BODY_BYTES", "RateLimit", "Site"]
