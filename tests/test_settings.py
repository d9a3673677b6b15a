import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lib.settings import Settings, SettingsError, load_settings
from lib.workspace import MARKER, Workspace

EXAMPLE = (Workspace.shipped().root / ".env.example").read_text(encoding="utf-8")
CLEAN = "OPENAI_API_KEY=sk-test\nOPENAI_MODEL=mô-hình\nLANGFUSE_ENABLED=true\nMODEL_TIMEOUT=30\n"
MEANT = Settings(openai_api_key="sk-test", openai_model="mô-hình", langfuse_enabled=True, model_timeout=30)


@pytest.fixture
def settings_from(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKSHOP_ENV_FILE", str(tmp_path / ".env"))

    def load(text, encoding="utf-8"):
        (tmp_path / ".env").write_bytes(text.encode(encoding))
        return load_settings()

    return load


def test_the_example_copied_unchanged_is_the_same_as_no_file(settings_from):
    assert settings_from(EXAMPLE) == Settings()


@pytest.mark.parametrize("page", [".env.example", "docs/configuration.md"])
def test_every_setting_is_explained(page):
    text = (Workspace.shipped().root / page).read_text(encoding="utf-8")
    assert {name.upper() for name in Settings.model_fields} <= set(re.findall(r"[A-Z_]+", text))


def test_the_example_names_no_setting_that_does_not_exist():
    assert set(re.findall(r"^(\w+)=", EXAMPLE.lower(), re.MULTILINE)) == set(Settings.model_fields)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(CLEAN, id="clean"),
        pytest.param(CLEAN.replace("\n", "\r\n"), id="CRLF"),
        pytest.param("\ufeff" + CLEAN, id="BOM"),
        pytest.param(re.sub(r"=(.*)", r'="\1"', CLEAN), id="double quotes"),
        pytest.param(re.sub(r"=(.*)", r"='\1'", CLEAN), id="single quotes"),
        pytest.param(re.sub(r"=(.*)", r'=" \1 "', CLEAN), id="padding inside quotes"),
        pytest.param(re.sub(r"(?m)^(?=\w)", "export ", CLEAN), id="export"),
        pytest.param(CLEAN.replace("=", " = "), id="spaces"),
        pytest.param(CLEAN.replace("\n", "  # mine\n\n"), id="comments and empty lines"),
        pytest.param(CLEAN.lower(), id="lower case"),
        pytest.param(CLEAN.rstrip(), id="no last line end"),
        pytest.param(CLEAN + 'OPENAI_BASE_URL=\nRATE_LIMIT=""\nALLOWED_HOSTS= \n', id="empty values"),
        pytest.param(CLEAN + "SOMETHING_ELSE=1\n", id="another program's setting"),
        pytest.param(EXAMPLE + CLEAN, id="added below the example"),
        *(CLEAN.replace("true", yes) for yes in ["True", "TRUE", "1", "yes", "on"]),
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(settings_from, text):
    assert settings_from(text) == MEANT


@given(
    st.lists(st.from_regex(r"[a-z]{1,8}\.example", fullmatch=True), min_size=1),
    st.sampled_from([",", ", ", " "]),
)
def test_allowed_hosts_may_be_separated_and_capitalised_in_any_usual_way(hosts, separator):
    assert Settings(allowed_hosts=separator.join(hosts).upper()).allowed_hosts == tuple(hosts)


def test_a_file_saved_as_utf16_is_refused_with_the_remedy(settings_from):
    with pytest.raises(SettingsError, match="Save it again as UTF-8"):
        settings_from(CLEAN, "utf-16")


@pytest.mark.parametrize("line", ["MODEL_TIMEOUT=soon", "RATE_LIMIT=0", "LANGFUSE_ENABLED=maybe"])
def test_a_bad_value_is_refused_by_name_and_no_secret_is_shown(settings_from, line):
    with pytest.raises(SettingsError, match=rf"(?i){line.partition('=')[0]}: .*\.env") as refusal:
        settings_from(CLEAN + line)
    assert "sk-test" not in str(refusal.value)


@pytest.mark.parametrize(
    "line",
    [
        'SLACK_BOT_TOKEN="s3cret',
        "SLACK_BOT_TOKEN: s3cret",
        "set SLACK_BOT_TOKEN=s3cret",
        "$env:SLACK_BOT_TOKEN=s3cret",
    ],
)
def test_a_line_that_cannot_be_read_is_refused_by_number_and_not_dropped(settings_from, line):
    with pytest.raises(SettingsError, match=r"Line 6 of .*NAME=value") as refusal:
        settings_from(f"{CLEAN}\n{line}\n")
    assert "s3cret" not in str(refusal.value)


def test_secrets_stay_out_of_the_repr(settings_from):
    assert "sk-test" not in repr(settings_from(CLEAN))


def test_a_variable_set_later_wins_over_the_file_unless_it_is_empty(settings_from, monkeypatch):
    settings_from(CLEAN)
    monkeypatch.setenv("OPENAI_MODEL", "set-in-a-cell")
    assert load_settings().openai_model == "set-in-a-cell"
    monkeypatch.setenv("OPENAI_MODEL", "")
    assert load_settings() == MEANT


def test_files_are_found_from_notebooks_under_a_folder_with_spaces_and_accents(tmp_path, monkeypatch):
    home = tmp_path.resolve() / "Bài học của Đức"
    (home / "notebooks" / "solutions").mkdir(parents=True)
    (home / MARKER).touch()
    (home / ".env").write_text(CLEAN, encoding="utf-8")
    monkeypatch.delenv("WORKSHOP_ENV_FILE")
    monkeypatch.chdir(home / "notebooks" / "solutions")
    assert load_settings() == MEANT
    assert Workspace.find().database == home / Path("db/datatech.db")
    assert Workspace.find().skills == home / "skills"
