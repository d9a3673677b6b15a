import pytest

from lib.errors import WorkshopError
from lib.identity import GrantRegistry, Target
from lib.stack import ANALYTICS


@pytest.mark.parametrize(
    ("kind", "arguments", "valid"),
    [
        ("agent", ["analyst_may", "analytics_agent"], "analyst_may.*analyst_mai"),
        ("agent", ["analyst_mai", "analytic_agent"], "analytic_agent.*analytics_agent"),
        ("mcp", ["analyst_mai", "analytics"], ANALYTICS),
        ("mcp", ["analyst_mai", ANALYTICS, "products:read revenue:reed"], "revenue:reed.*revenue:read"),
        ("mcp", ["analyst_mai", ANALYTICS, []], "at least one scope"),
        ("project", ["analyst_mai", "pubic"], "pubic.*public"),
        ("project", ["analyst_mai", "public", "write"], "streams:write"),
    ],
)
def test_a_mistyped_withdrawal_lists_what_is_valid_and_changes_nothing(stack, kind, arguments, valid):
    with pytest.raises(WorkshopError, match=valid):
        getattr(stack.grants, f"withdraw_{kind}")(*arguments)
    assert stack.grants.scopes("analyst_mai", ANALYTICS) == {"products:read", "revenue:read"}


def test_withdrawing_again_is_harmless_even_when_nobody_else_has_the_grant(stack):
    for grants in (stack.grants, GrantRegistry()):
        grants.grant_mcp("viewer_nam", "shop", "items:read")
        grants.grant_project("viewer_nam", "diary", "streams:read")
        for _ in range(2):
            grants.withdraw_mcp("viewer_nam", "shop", "items:read")
            grants.withdraw_project("viewer_nam", "diary")
        assert not grants.scopes("viewer_nam", "shop")


def test_a_real_agent_can_be_withdrawn_from_a_real_user_who_never_had_it(stack):
    stack.provider.add_user("ana", "secret")
    stack.identity.directory.add(Target("clerk", "agent", "/clerk"))
    stack.grants.withdraw_agent("ana", "clerk")
