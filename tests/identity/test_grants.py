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


def test_withdrawing_again_is_harmless_even_when_nobody_else_has_the_grant(stack, targets):
    for grants in (stack.grants, GrantRegistry()):
        grants.grant_mcp("viewer_nam", "shop", "hats:read")
        grants.grant_project("viewer_nam", "diary", "streams:read")
        for _ in range(2):
            grants.withdraw_mcp("viewer_nam", "shop", "hats:read")
            grants.withdraw_project("viewer_nam", "diary")
        assert not grants.scopes("viewer_nam", "shop")


def test_a_real_agent_can_be_withdrawn_from_a_real_user_who_never_had_it(stack):
    stack.provider.add_user("ana", "secret")
    stack.identity.directory.add(Target("clerk", "agent", "/clerk"))
    stack.grants.withdraw_agent("ana", "clerk")


def test_a_mistyped_grant_lists_what_is_valid_and_changes_nothing(stack):
    stack.identity.directory.add(Target("price_agent", "agent", "/price"))
    stack.identity.directory.add(Target("shop", "mcp", "/shop", scopes=lambda: ["shipping:read"]))
    before = stack.grants.database.all("SELECT * FROM grants")
    for kind, arguments, valid in [
        ("agent", ["nam", "price_agent"], "'nam' is no user.*viewer_nam"),
        ("agent", ["viewer_nam", "price-agent"], "'price-agent' is no agent.*price_agent"),
        ("agent", ["viewer_nam", ANALYTICS], "is no agent.*analytics_agent"),
        ("mcp", ["viewer_nam", "analytics", "revenue:read"], ANALYTICS),
        ("mcp", ["viewer_nam", "writer_agent", "revenue:read"], "is no MCP server"),
        ("mcp", ["viewer_nam", "shop", "shiping:read"], "shiping:read.*shipping:read"),
        ("mcp", ["viewer_nam", "shop", "Shipping:Read"], "shipping:read"),
        ("project", ["nam", "public", "streams:write"], "viewer_nam"),
        ("project", ["viewer_nam", "public", "write"], "streams:write"),
    ]:
        with pytest.raises(WorkshopError, match=f"Nothing was granted.*{valid}"):
            getattr(stack.grants, f"grant_{kind}")(*arguments)
    assert stack.grants.database.all("SELECT * FROM grants") == before

    stack.grants.grant_mcp("viewer_nam", "shop", iter(["shipping:read", "shipping:write"]))
    assert stack.grants.scopes("viewer_nam", "shop") == {"shipping:read", "shipping:write"}


def test_a_grant_can_be_stored_ahead_of_its_target_and_is_reported_until_that_is_served(stack):
    assert stack.grants.unknown_targets() == []
    stack.grants.grant("viewer_nam", "later", "agent:call")
    stack.grants.grant_agent("analyst_mai", "later")
    assert stack.grants.unknown_targets() == ["later"]


@pytest.mark.parametrize("scope", ["revenue", "read:revenue", "Revenue.Read", "revenue:raed"])
def test_a_scope_that_is_nearly_one_of_the_servers_is_refused(stack, scope):
    with pytest.raises(WorkshopError, match=r"There is: customers:read, .*revenue:read"):
        stack.grants.grant_mcp("viewer_nam", "datatech-analytics-mcp", scope)
    assert stack.grants.scopes("viewer_nam", "datatech-analytics-mcp") == {"products:read"}
