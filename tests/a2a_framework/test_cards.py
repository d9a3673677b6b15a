import json
import shutil

import pytest

from lib.a2a_framework.cards import CardError, agent_card, checked_card, read_card, read_cards, scheme_of
from lib.errors import WorkshopError
from lib.stack import Stack
from lib.workspace import Workspace

SHIPPED = Workspace.shipped().agent_cards
TEXT = (SHIPPED / "writer_agent.json").read_text(encoding="utf-8")


def saved(folder, text):
    path = folder / "writer_agent.json"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def test_the_shipped_cards_ask_for_their_schemes():
    assert {name: scheme_of(card) for name, card in read_cards(SHIPPED).items()} == {
        "analytics_agent": "api_key",
        "inventory_agent": "api_key",
        "writer_agent": "oauth2",
    }


def test_a_card_saved_on_windows_is_the_same_card(tmp_path):
    path = saved(tmp_path, "\ufeff" + TEXT.replace("\n", "\r\n"))
    path.rename(tmp_path / "Writer_Agent.JSON")
    (tmp_path / "._writer_agent.json").write_bytes(b"\x00\x05")
    assert read_cards(tmp_path) == {"writer_agent": read_card(SHIPPED / "writer_agent.json")}


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"description": " "}, "description: "),
        ({"name": "Writer Agent"}, "name: 'Writer Agent' cannot name an agent"),
        ({"name": "other"}, "name: other belongs in a file named other.json"),
        ({"skils": []}, 'no field named "skils"'),
        ({"skills": [{"id": "a", "name": "a", "tags": ["a"]}]}, "skills[0].description: Field is required"),
        ({"securitySchemes": {}}, "securitySchemes: "),
        (
            {"securitySchemes": {"oauth2": {"mtlsSecurityScheme": {}}}},
            "securitySchemes.oauth2: unknown scheme",
        ),
        ({"securityRequirements": [{"schemes": {}}]}, "securityRequirements: "),
        ({"capabilities": {"pushNotifications": True}}, "capabilities.pushNotifications: "),
        (
            {"securitySchemes": {"oauth2": {"apiKeySecurityScheme": {"location": "query", "name": "key"}}}},
            "apiKeySecurityScheme.location: ",
        ),
    ],
)
def test_a_bad_card_is_refused_by_file_and_field(tmp_path, change, said):
    path = saved(tmp_path, json.dumps(json.loads(TEXT) | change))
    with pytest.raises(CardError) as refusal:
        read_card(path)
    assert str(path) in str(refusal.value)
    assert said in str(refusal.value)


@pytest.mark.parametrize(
    ("content", "said"),
    [(TEXT[:-4], "Invalid JSON.*line"), (TEXT.encode("utf-16"), "not UTF-8"), (TEXT + " " * 70_000, "64 KB")],
    ids=["cut off", "utf-16", "too large"],
)
def test_an_unreadable_file_says_why(tmp_path, content, said):
    with pytest.raises(CardError, match=said):
        read_card(saved(tmp_path, content))


def test_a_stack_does_not_start_on_a_bad_card(tmp_path):
    shutil.copytree(SHIPPED.parent, tmp_path / "config")
    saved(tmp_path / "config" / "agent_cards", TEXT.replace("oauth2SecurityScheme", "magic"))
    with pytest.raises(CardError, match=r"writer_agent\.json.*magic.*oauth2SecurityScheme"):
        Stack(workspace=Workspace(tmp_path))


def test_a_card_made_in_a_cell_needs_a_known_scheme():
    with pytest.raises(WorkshopError, match="not a scheme we support"):
        agent_card("mine", "Mine.", scheme="basic")
    with pytest.raises(CardError, match="securitySchemes: Field required"):
        checked_card({"name": "mine", "description": "Mine."})


def test_a_missing_folder_of_cards_is_named(tmp_path):
    with pytest.raises(CardError, match="agent_cards is missing"):
        read_cards(tmp_path / "agent_cards")
