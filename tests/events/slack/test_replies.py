import html

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lib.events.slack import WORD_JOINER, plain_message, slack_functions, slack_message
from lib.settings import Settings
from tests.events.agent_support import run
from tests.support.slack import SlackMock

LOUD = "<!channel> @here <@U1> <https://a.example|b> *bold* &lt;"
QUIET = f"&lt;!channel&gt; @{WORD_JOINER}here &lt;@U1&gt; &lt;https://a.example|b&gt; *bold* &amp;lt;"


@pytest.fixture
def block(codemode, client, slack):
    async def run_with_slack(code, web_client=None):
        async with codemode(slack_functions(web_client or slack.web_client())):
            return await run(client, code, slack.path)

    return run_with_slack


def test_the_allow_list_holds_slacks_own_host_by_default():
    assert Settings.model_fields["allowed_hosts"].default == ("hooks.slack.com",)


async def test_every_way_to_slack_sends_plain_text(block, slack):
    await slack.command("Hi")
    await slack.mention("Hi", thread_ts="1.5")
    code = f"for offset in (2, 3): await ctx.slack.reply(offset, {LOUD!r})\n"
    assert (await block(code + f"await ctx.slack_api.chat_postMessage('{slack.channel}', {LOUD!r})"))[
        "success"
    ]
    assert [(post["via"], post.get("thread_ts")) for post in slack.posts] == [
        ("response_url", None),
        ("chat.postMessage", "1.5"),
        ("chat.postMessage", None),
    ]
    assert {(post["text"], post["mrkdwn"], post["link_names"]) for post in slack.posts} == {
        (QUIET, False, False)
    }


@given(st.lists(st.sampled_from([*"<>&@!|\n ", "channel", "here", "Everyone", "amp;", "đ"])).map("".join))
def test_escaping_leaves_no_markup_and_changes_no_visible_character(text):
    sent = plain_message(text)["text"]
    assert not {"<", ">"} & set(sent) and "@channel " not in sent
    assert html.unescape(sent).replace(WORD_JOINER, "") == text


async def test_a_response_url_off_the_list_gets_nothing(block, slack, stack):
    async with SlackMock(stack.url, "analyst_duc", "unused").running() as other:
        other._uses_left["hook"] = 1
        await slack.command("Hi", response_url=f"http://{other.host}/commands/hook")
        assert "not on the allow-list" in (await block("await ctx.slack.reply(2, 'Hi')"))["error"]
        code = f"await ctx.slack_api.chat_postMessage('{other.channel}', 'Hi')"
        assert "not on the allow-list" in (await block(code, other.web_client()))["error"]
    assert other.posts == []


async def test_a_block_can_find_neither_the_response_url_nor_the_token(block, slack):
    await slack.command("Hi")
    output = (
        await block("print(await ctx.streams.read(), await ctx.streams.latest('invalid-event-appended'))")
    )["output"]
    assert "/ask" in output and slack.host not in output
    untyped = "from typing import Any\napi: Any = ctx.slack_api\n"
    for code in (
        "print(api.token)",
        "await api.files_upload_v2()",
        "await api.chat_postMessage('C', 'x', blocks=[])",
    ):
        result = await block(untyped + code)
        assert not result["success"] and slack.bot_token not in str(result)


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("for _ in range(6): await ctx.slack.reply(2, 'Hi')", "5 times"),
        ("await ctx.slack.reply(1, 'Hi')", "no Slack message at offset 1"),
        ("await ctx.slack.reply(2, 'x' * 40001)", "40,000"),
        ("await ctx.slack_api.reactions_add('C0NONE', 'eyes', '1.5')", "channel_not_found"),
    ],
)
async def test_what_slack_will_not_take_is_explained(block, slack, code, reason):
    await slack.command("Hi")
    error = (await block(code))["error"]
    assert reason in error and slack.host not in error


async def test_the_web_api_asks_for_a_token(block, slack):
    (web_client := slack.web_client()).token = None
    assert "SLACK_BOT_TOKEN" in (await block("await ctx.slack_api.users_info('U0MAI')", web_client))["error"]


@pytest.mark.parametrize("way", ["command", "mention"])
async def test_a_rate_limit_is_waited_out_unless_it_is_too_long_for_a_block(block, slack, way):
    await getattr(slack, way)("Hi")
    slack.retry_after = "1"
    assert (await block("await ctx.slack.reply(2, 'Once')"))["duration"] >= 1
    slack.retry_after = "60"
    assert "Try again in 60 s" in (await block("await ctx.slack.reply(2, 'Never')"))["error"]
    assert [post["text"] for post in slack.posts] == ["Once"]


async def test_text_that_is_echoed_reads_as_it_was_typed(block, slack, client):
    typed = "R&D: 1 < 2, and &lt; is an escape"
    await slack.command(html.escape(typed))
    await slack.mention(html.escape(typed))
    assert [slack_message(event).text for event in await client.read(slack.path, 1)] == [
        typed,
        f"<@U0APP> {typed}",
    ]
    await block(
        "await ctx.slack.reply(2, (await ctx.streams.read(after=1))[0]['payload']['raw_input']['text'])"
    )
    assert html.unescape(slack.posts[0]["text"]) == typed


async def test_a_block_in_one_channel_reaches_no_other_stream(block, slack, client):
    await slack.command("Private", channel_id="D0OTHER")
    for call in ("read('../d0other')", "latest('note', '/')", f"append({{'type': 'x'}}, '{slack.path}x')"):
        result = await block(f"print(await ctx.streams.{call})")
        assert "may use only that stream" in result["error"] and not result["output"]
    assert (await block("await ctx.streams.append({'type': 'note'}, './notes')"))["success"]
