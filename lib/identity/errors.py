"""The ways in which identity says no."""

from lib.web.problems import Problem


class Refused(Problem):
    """A refusal, with the user and the acting agent when the credential proved who they are."""

    user_id: str | None = None
    actor: str | None = None

    def about(self, user_id: str | None, actor: str | None = None) -> "Refused":
        self.user_id, self.actor = user_id, actor
        return self


class NotAuthenticated(Refused):
    """We do not know who this is."""

    status = 401
    code = "invalid_token"


class SessionEnded(NotAuthenticated):
    """We knew who this was. No renewal helps: they must log in again."""


class AccessDenied(Refused):
    """We know who this is, and they may not."""

    status = 403
    code = "insufficient_scope"
