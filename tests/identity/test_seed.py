import re

import pytest

from lib.errors import WorkshopError
from lib.identity import (
    GrantRegistry,
    IdentityProvider,
    NotAuthenticated,
    SessionEnded,
    lab_users,
    seed_lab_users,
)
from lib.identity.provider import hash_password

ANA = '[ana]\nname = "Ánh"\npassword = "one"\nagents = ["clerk", "porter"]\n'


@pytest.fixture
def seed(tmp_path):
    provider, grants = IdentityProvider(), GrantRegistry()

    def apply(text):
        (tmp_path / "users.toml").write_bytes(text.encode())
        seed_lab_users(provider, grants, tmp_path / "users.toml")
        return provider, grants

    return apply


@pytest.mark.parametrize(
    ("user_id", "scopes", "agents"),
    [
        (
            "analyst_duc",
            {"revenue:read", "products:read", "sql:execute"},
            ["analytics_agent", "writer_agent"],
        ),
        ("analyst_mai", {"revenue:read", "products:read"}, ["analytics_agent"]),
        ("viewer_nam", {"products:read"}, []),
    ],
)
def test_the_lab_users_have_their_grants(stack, user_id, scopes, agents):
    assert stack.grants.scopes(user_id, "datatech-analytics-mcp") == scopes
    assert stack.grants.servers(user_id) == ["datatech-analytics-mcp"]
    assert stack.grants.agents(user_id) == agents
    assert set(stack.grants.projects(user_id)) == {user_id, "public"}


def test_seeding_again_does_not_bring_back_a_withdrawn_grant(seed):
    _, grants = seed(ANA)
    grants.withdraw_agent("ana", "clerk")
    grants.grant_agent("ana", "scribe")
    seed(ANA + '[bo]\npassword = "two"\n')
    assert grants.agents("ana") == ["porter", "scribe"]


def test_an_edit_to_the_file_takes_effect(seed):
    seed(ANA)
    provider, grants = seed(ANA.replace("one", "two").replace("porter", "scribe"))
    assert grants.agents("ana") == ["clerk", "scribe"]
    with pytest.raises(NotAuthenticated):
        provider.login("ana", "one")
    session = provider.login("ana", "two")
    seed("")
    assert grants.agents("ana") == []
    with pytest.raises(SessionEnded):
        provider.verify(session)


@pytest.mark.parametrize("first_try", ["", "One", "one "])
def test_a_wrong_first_try_is_refused_and_does_not_become_the_password(seed, first_try):
    provider, _ = seed(ANA)
    for _ in range(2):
        with pytest.raises(NotAuthenticated):
            provider.login("ana", first_try)
    assert provider.login("ana", "one").user_id == "ana"


def test_a_user_who_never_logged_in_can_after_a_restart(seed):
    restarted = IdentityProvider(seed(ANA)[0].database)
    with pytest.raises(NotAuthenticated):
        restarted.login("ana", "")
    assert restarted.login("ana", "one").user_id == "ana"


def test_a_file_saved_on_windows_reads_the_same(seed):
    provider, _ = seed("\ufeff" + ANA.replace("\n", "\r\n\r\n"))
    assert provider.login("ana", "one").name == "Ánh"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ANA + "agent = []", "ana.agent: Extra"),
        ("[ana]", "ana.password"),
        ("[ana", "line 1|end of"),
        ('["A b"]\npassword="x"', "a-z"),
    ],
)
def test_a_faulty_file_is_named_with_its_fault(tmp_path, text, cause):
    (tmp_path / "users.toml").write_text(text, encoding="utf-8")
    with pytest.raises(WorkshopError, match=rf"users\.toml.*({cause})"):
        lab_users(tmp_path / "users.toml")


def test_what_seeding_stores_depends_on_a_password_only_through_argon2(seed):
    def stored(text):
        database = seed(text)[0].database
        rows = [database.all(f"SELECT * FROM {table}") for table in ("seeded", "seeded_passwords", "users")]
        return re.sub(r"\$argon2id\$[^']+", "", repr(rows))

    assert stored(ANA) == stored(ANA.replace("one", "two"))


def test_a_password_that_was_in_use_ends_with_an_edit_to_the_file(seed):
    seed(ANA)[0].login("ana", "one")
    provider, _ = seed(ANA.replace("one", "two"))
    with pytest.raises(NotAuthenticated):
        provider.login("ana", "one")
    assert provider.login("ana", "two")


def test_seeding_again_does_not_bring_back_a_password_that_was_replaced(seed):
    seed(ANA)[0].add_user("ana", "private")
    provider, _ = seed(ANA)
    with pytest.raises(NotAuthenticated):
        provider.login("ana", "one")
    assert provider.login("ana", "private")


@pytest.mark.parametrize(
    "edited", [ANA + '["bo@corp.example"]\npassword = "two"\n', ANA.replace("Ánh", "Anh")]
)
def test_a_changed_password_outlives_any_other_edit_to_the_file(seed, edited):
    seed(ANA)[0].set_password("ana", "private")
    provider, _ = seed(edited)
    with pytest.raises(NotAuthenticated):
        provider.login("ana", "one")
    assert provider.login("ana", "private").name in edited
    assert seed(edited.replace("one", "three"))[0].login("ana", "three")


def test_a_new_password_ends_its_users_sessions_however_it_is_set(seed):
    text = ANA + '[bo]\npassword = "bo"\n'
    provider, _ = seed(text)
    bystander = provider.login("bo", "bo")
    for old, change in [
        ("one", lambda: seed(text.replace("one", "two"))),
        ("two", lambda: provider.set_password("ana", "three")),
        ("three", lambda: provider.add_user("ana", "four")),
    ]:
        session = provider.login("ana", old)
        provider.set_password("ana", old)
        provider.verify(session)
        change()
        with pytest.raises(SessionEnded):
            provider.verify(session)
    provider.verify(bystander)


@pytest.mark.parametrize(
    ("prefix", "stored", "works"), [(None, "", "one"), ("listed:", "one", "one"), ("", "private", "private")]
)
def test_a_user_as_the_first_release_stored_them_keeps_password_and_session(seed, prefix, stored, works):
    provider, _ = seed(ANA)
    session = provider.login("ana", "one")
    provider.database.execute("DROP TABLE seeded_passwords")
    provider.store_user("ana", "" if prefix is None else prefix + hash_password(stored), "Ánh", [])
    for _ in range(2):
        seed(ANA)
        assert provider.login("ana", works) and provider.verify(session)


def test_only_a_password_that_stands_in_the_file_gets_the_cheap_hash(seed):
    provider, _ = seed(ANA)
    assert "m=8,t=1" in provider.password_hash("ana")
    provider.set_password("ana", "private")
    assert "m=19456,t=2" in provider.password_hash("ana")


def test_every_refused_login_costs_one_full_hash(seed, monkeypatch):
    provider, _ = seed(ANA)
    provider.add_user("bo", "private")
    checked = []
    monkeypatch.setattr("lib.identity.provider.password_matches", lambda _, stored: checked.append(stored))
    for user_id in ("ana", "bo", "nobody"):
        checked.clear()
        with pytest.raises(NotAuthenticated):
            provider.login(user_id, "wrong")
        assert sum("m=19456,t=2" in stored for stored in checked) == 1
