from hypothesis import given
from hypothesis import strategies as st

from epochal._masking import Masker


def masked(secrets, pieces):
    masker = Masker(secrets)
    return "".join(map(masker.feed, pieces)) + masker.finish()


@given(st.lists(st.text("ab", min_size=1, max_size=5), max_size=3), st.lists(st.text("abc", max_size=6), max_size=8))
def test_where_the_output_is_cut_changes_nothing(secrets, pieces):
    result = masked(secrets, pieces)

    assert result == masked(secrets, ["".join(pieces)])
    assert not any(secret in result for secret in secrets)


def test_only_what_may_begin_a_secret_is_held_back():
    masker = Masker(["hunter2", "", " padded\n"])

    assert masker.feed("a hunt") == "a "
    assert masker.feed("ing, padded!") == "hunting, ***!"
    assert masker.feed("hu") == ""
    assert masker.finish() == "hu"


def test_a_key_is_masked_line_by_line_too():
    key = "-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG9w0B\nAQEFAASCBKcwggSjAgEAAoIB\n-----END KEY-----\n"

    assert masked([key], [key]) == "***\n"
    for printed in (repr(key), key.replace("\n", "\r\n"), key.replace("\n", "\n[rank0] ")):
        assert not any(line in masked([key], [printed]) for line in key.splitlines())
