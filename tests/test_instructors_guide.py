"""The recipes of docs/instructors.md, followed in one folder from `workshop init`."""

import csv
import json
import re
import shlex
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from lib.classroom.notebooks import labs_in
from lib.workspace import MARKER, Workspace
from tests.support.commands import WORKSHOP, run, workshop
from tests.support.workshops import put, replace_in, text_of

GUIDE = text_of(Workspace.shipped().root / "docs" / "instructors.md")
LAB1 = "Lab1_MCP_Server_LangGraph_Agent"
PROGRAMS = {"workshop": WORKSHOP, "python": [sys.executable], "jupyter": [sys.executable, "-m", "jupyter"]}


def section(heading):
    return re.split(r"\n#{2,3} ", re.split(rf"\n#{{2,3}} {heading}\n", GUIDE)[1])[0]


def blocks(heading):
    return re.findall(r"```\w+\n(.*?)```", section(heading), re.DOTALL)


def follow(command, folder):
    program, *arguments = shlex.split(command, comments=True)
    finished = run(*PROGRAMS[program], *arguments, cwd=folder)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout + finished.stderr


def cut(source, start, end):
    text = text_of(source)
    first = re.search(start, text).start()
    put(source, text[:first] + text[first + re.search(end, text[first:]).end() :])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two hours, without two exercises and two labs, and with an exercise, a lab, a user and a skill."""
    folder = tmp_path_factory.mktemp("guide") / "course"
    assert workshop("init", folder).returncode == 0
    source = folder / MARKER
    replace_in(source, "FIRST_PARTS_ONLY = False\n", blocks("The two-hour edition")[0])
    for name in ("1.2", "1.4"):
        cut(source, rf'    exercise\(\s*"{name}"', rf'lab\.check\("{name}".*\n')
    cut(source, r'@notebook\("Lab2', r"(?=if __name__)")
    exercise, check = blocks("Add an exercise")
    recap = '    prose("""\n        ## Recap\n'
    replace_in(source, recap, f"{exercise}\n{recap}")
    put(folder / "config" / "checks" / "mine.py", check)
    replace_in(source, "if __name__", f"{blocks('Add a lab')[0]}\n\nif __name__")
    put(
        folder / "config" / "users.toml",
        f"{text_of(folder / 'config' / 'users.toml')}\n{blocks('Add a user')[0]}",
    )
    put(folder / "skills" / "laptop-advice" / "SKILL.md", blocks("Add a skill")[0])
    follow(blocks("Adapt")[0].splitlines()[0], folder)
    return folder


def test_the_handouts_and_slides_hold_what_the_source_does(folder):
    for command in blocks("Handouts and slides")[0].splitlines():
        follow(command, folder)
    assert [list(lab.exercises) for lab in labs_in(folder)] == [["1.1", "1.3", "1.5", "1.6", "1.20"], []]
    assert sorted(page.stem for page in (folder / "handouts").iterdir()) == [LAB1, "Lab4_My_Topic"]
    assert "5 of 5 exercises solved" in text_of(folder / "handouts" / f"{LAB1}.html")
    slides = re.findall(
        r"<section>((?:(?!<section>).)*?)</section>", text_of(next(folder.glob("slides/*"))), re.S
    )
    assert len(slides) > 20 and max(len(re.findall("<h[123]", slide)) for slide in slides) == 1


@pytest.mark.parametrize(
    ("heading", "words"), [("Add a user", "Lotus Air"), ("Add a skill", "activate_skill")]
)
def test_a_new_user_and_a_new_skill_work(folder, heading, words):
    assert words in follow(re.search("Try it with `(.*?)`", section(heading))[1], folder)


def test_cutting_a_cell_that_is_needed_is_the_error_that_the_guide_shows(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    cut(copy / MARKER, "    from lib.mcp_framework import McpConnection", r"(?=    prose\()")
    said = run(sys.executable, "-X", "utf8", MARKER, cwd=copy).stderr
    shown = " ".join(blocks("Cut or reorder")[0].split()).partition(": ")[2].removesuffix("…")
    assert shown in said


def test_a_class_is_handed_out_and_graded(folder):
    follow(blocks("Hand out")[0], folder)
    pack = folder.parent / "students"
    assert "intern_lan" in text_of(pack / "config" / "users.toml")
    put(folder / "hand-ins" / "An_Lab1.ipynb", text_of(folder / "notebooks" / "solutions" / f"{LAB1}.ipynb"))
    shutil.copytree(pack / "notebooks", folder / "hand-ins" / "Binh")
    follow(blocks("Grade")[0], folder)
    assert list(csv.reader(text_of(folder / "grades.csv").splitlines())) == [
        ["student", "solved", "1.1", "1.3", "1.5", "1.6", "1.20"],
        ["An", "5", *"11111"],
        ["Binh", "0", *"00000"],
    ]


def test_each_student_gets_a_capped_key_that_expires(tmp_path):
    requests = []

    class Keys(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append((self.path, self.headers["Authorization"], body))
            self.send_response(201)
            self.end_headers()
            self.wfile.write(json.dumps({"data": {}, "key": f"key-{len(requests)}"}).encode())

    put(tmp_path / "students.txt", "\ufeffĐức\n\nMai\n")
    with HTTPServer(("127.0.0.1", 0), Keys) as server:
        program = blocks("Model access")[0].replace(
            "https://openrouter.ai", f"http://127.0.0.1:{server.server_port}"
        )
        assert "https://" not in program
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {"ADMIN_KEY": "admin", "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
        finished = run(sys.executable, "-X", "utf8", "-c", program, cwd=tmp_path, env=env)
        server.shutdown()
    assert finished.stdout.splitlines() == ["key-1 Đức", "key-2 Mai"], finished.stderr
    for path, authorization, body in requests:
        assert (path, authorization, body["limit"]) == ("/api/v1/keys", "Bearer admin", 2)
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:]{8}Z", body["expires_at"])
