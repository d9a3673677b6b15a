from lib.identity.oauth import SessionRoutes

__all__ = ["SessionRoutes"]
