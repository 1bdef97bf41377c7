import pytest

from gapscope.logs.read.overlap import overlap


@pytest.mark.parametrize("piece_bytes", [1, 3, 100])
@pytest.mark.parametrize(
    ("new", "opening", "size_bytes", "is_nested", "rest"),
    [
        (b"one\ntwo\nsix\nten\n", b"", 12, True, b"ten\n"),
        (b"one\n", b"", 4, True, b""),
        (b"one\ntw\n", b"", 6, True, b"tw\n"),
        (b"one\nten\nsix\n", b"", 5, False, b"ten\nsix\n"),
        (b"two\nsix\nten\n", b"two\n", 8, True, b"ten\n"),
        (b"ten\none\n", b"ten\n", 0, True, b"ten\none\n"),
    ],
)
def test_what_is_shared_and_what_is_new(piece_bytes, new, opening, size_bytes, is_nested, rest):
    text = b"one\ntwo\nsix\n"
    known = [text[at : at + piece_bytes] for at in range(0, len(text), piece_bytes)]
    found = overlap(known, new.splitlines(keepends=True), opening)
    assert (found.size_bytes, found.is_nested, b"".join(found.rest)) == (size_bytes, is_nested, rest)
