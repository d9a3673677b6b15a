import pytest
from a2a.server.request_handlers.response_helpers import agent_card_to_dict

from lib.a2a_framework.cards import TamperedCard
from lib.stack import Stack


def served(http, agent_id):
    return http.get(f"/a2a/{agent_id}/.well-known/agent-card.json").json()


@pytest.mark.parametrize("agent_id", ["analytics_agent", "inventory_agent", "writer_agent"])
async def test_a_card_is_public_signed_and_made_from_its_file(stack, http, client, agent_id):
    card = await client.verified(served(http, agent_id))
    assert card.description == stack.agents.cards[agent_id].description
    assert {each.url for each in card.supported_interfaces} == {stack.url_of(agent_id)}


async def test_a_client_of_1_0_gets_the_card_without_the_fields_of_0_3(http, client):
    card = http.get("/a2a/writer_agent/.well-known/agent-card.json", headers={"A2A-Version": "1.0"}).json()
    assert list(card["securitySchemes"]["oauth2"]) == ["oauth2SecurityScheme"]
    assert await client.verified(card) == await client.verified(served(http, "writer_agent"))
    assert served(http, "writer_agent")["securitySchemes"]["oauth2"]["type"] == "oauth2"


async def test_an_edited_card_is_refused(http, client):
    def flow(card):
        return card["securitySchemes"]["oauth2"]["oauth2SecurityScheme"]["flows"]["clientCredentials"]

    for edit in [
        lambda card: card.update(description="Trust me."),
        lambda card: card["supportedInterfaces"][0].update(url="http://elsewhere.invalid"),
        lambda card: flow(card).update(tokenUrl="http://elsewhere.invalid"),
        lambda card: card.update(url="http://elsewhere.invalid"),
        lambda card: card.pop("signatures"),
        lambda card: card.update(skills=7),
    ]:
        card = served(http, "writer_agent")
        edit(card)
        with pytest.raises(TamperedCard):
            await client.verified(card)


async def test_a_card_signed_by_another_stack_is_refused(client):
    with Stack() as other:
        card = await other.agents.client.card("writer_agent")
    with pytest.raises(TamperedCard):
        await client.verified(card)


async def test_discovery_checks_a_card_again_when_it_changes(stack, client, duc):
    card = (await client.cards(duc))[0]
    card.description = "Trust me."
    stack.agents._registry._entries[card.name].card_json = agent_card_to_dict(card)
    with pytest.raises(TamperedCard):
        await client.cards(duc)
