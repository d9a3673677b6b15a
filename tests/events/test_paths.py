import posixpath
from pathlib import PurePosixPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lib.events import normalize_path_prefix
from lib.events.contract import Pattern, ancestors, normalize_path, resolve_path
from lib.events.errors import BadPath


def lists_of(*words):
    return st.lists(st.sampled_from(words), max_size=6)


def joined(segments):
    return "/" + "/".join(segments)


@pytest.mark.parametrize(
    ("typed", "path"), [("", "/"), ("/", "/"), ("a", "/a"), ("a/b_1-c/", "/a/b_1-c"), ("/a/", "/a")]
)
def test_a_missing_leading_slash_or_a_trailing_one_is_normalised(typed, path):
    assert normalize_path(typed) == path


@pytest.mark.parametrize(
    "path", ["/A", "/a b", "/a//b", "//", "/a/../b", "/đ", "/a\n", "/*", "/.feed", "/a" * 33, "/" + "a" * 512]
)
def test_any_other_path_is_refused(path):
    with pytest.raises(BadPath):
        normalize_path(path)


def test_a_prefix_can_be_put_in_front_of_a_path():
    assert [f"{normalize_path_prefix(each)}/x" for each in ("", "/", " me/ ")] == ["/x", "/x", "/me/x"]


@given(lists_of("a", "b"), lists_of("c", "..", "."))
def test_relative_paths_work_like_folders_and_never_leave_the_root(base, steps):
    target = "/".join([".", *steps])
    folder = posixpath.normpath("/".join(["top", *base, target]))
    if folder.split("/")[0] == "top":
        assert resolve_path(joined(base), target) == joined(folder.split("/")[1:])
    else:
        with pytest.raises(BadPath, match="above the root"):
            resolve_path(joined(base), target)


def test_a_bare_name_is_ambiguous_as_a_target():
    with pytest.raises(BadPath, match="Begin it with"):
        resolve_path("/a", "child")


@given(lists_of("a", "b"))
def test_ancestors_run_from_the_root_to_the_parent(segments):
    path = joined(segments)
    assert list(ancestors(path)) == [str(parent) for parent in reversed(PurePosixPath(path).parents)]


def test_a_double_star_includes_the_stream_itself_unless_a_star_follows():
    assert Pattern("/team/**").matches("/team")
    assert not Pattern("/team/**/*").matches("/team")
    assert Pattern("/team/**/*").matches("/team/a/b")
    assert not Pattern("/team/*").matches("/team/a/b")
    assert not Pattern("/team/**").matches("/teams")


def by_definition(parts, segments):
    if not parts:
        return not segments
    if parts[0] == "**":
        return any(by_definition(parts[1:], segments[skip:]) for skip in range(len(segments) + 1))
    return bool(segments) and parts[0] in ("*", segments[0]) and by_definition(parts[1:], segments[1:])


@given(lists_of("a", "b", "*", "**"), lists_of("a", "b"))
def test_patterns_match_by_their_definition(parts, segments):
    assert Pattern(joined(parts)).matches(joined(segments)) == by_definition(parts, segments)


def test_a_pattern_full_of_double_stars_is_answered():
    assert not Pattern("/**" * 31 + "/b").matches("/a" * 32)
