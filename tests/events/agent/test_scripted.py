import pytest

from lib.errors import WorkshopError
from lib.events.agent import ScriptedModel, model_or_script

SCRIPT = "- when: Who\n  recall: I am (?P<name>\\w+)\n  say: |\n    You are\n    $name.\n"


@pytest.fixture
def script(tmp_path):
    (path := tmp_path / "replies.yaml").write_text(SCRIPT, encoding="utf-8")
    return path


@pytest.mark.parametrize("saved", [SCRIPT, "\ufeff" + SCRIPT.replace("\n", "\r\n")])
def test_a_reply_is_filled_from_earlier_input_however_the_file_was_saved(script, saved):
    script.write_bytes(saved.encode())
    turns = [("user", "I am Đức"), ("assistant", "Hi"), ("user", "Who am I?")]
    assert ScriptedModel.read(script).invoke(turns).text == "You are\nĐức.\n"


def test_input_that_no_reply_fits_is_not_answered(script):
    with pytest.raises(WorkshopError, match="No scripted reply fits"):
        ScriptedModel.read(script).invoke("Who am I?")


@pytest.mark.parametrize(
    "saved", [b"", b"- when: [", b"- when: (\n  say: x", b"- wen: x", SCRIPT.encode("utf-16")]
)
def test_a_faulty_script_is_named(script, saved):
    script.write_bytes(saved)
    with pytest.raises(WorkshopError, match=r"replies\.yaml"):
        ScriptedModel.read(script)


async def test_with_no_model_the_script_is_used_and_says_so(workshop, script, capsys):
    assert isinstance(model_or_script(workshop, script), ScriptedModel)
    assert "scripted" in capsys.readouterr().out


async def test_a_configured_model_is_preferred(workshop, script, model):
    assert model_or_script(workshop, script).model_name == "mock"
