import pytest

import trueppo
from trueppo.system.storage import read_text

TEXTS = ["steps = 1\n", "method,env\nÀÉÎÕÜ ßøå,naïve \N{EN DASH} “x” €\n", "1,2\n" * 99_999 + "é\n"]


@pytest.mark.parametrize("text", TEXTS, ids=["ascii", "accents", "a late accent"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
)
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_text_reads_the_same_however_it_was_saved(text, encoding, ending, tmp_path):
    (tmp_path / "file").write_bytes(text.replace("\n", ending).encode(encoding))
    assert read_text(tmp_path / "file", limit_mb=2) == text


def test_what_is_not_text_is_refused(tmp_path):
    (tmp_path / "file").write_bytes(b"PK\x03\x04" + bytes(range(256)))
    with pytest.raises(trueppo.Error, match="not a text file"):
        read_text(tmp_path / "file", limit_mb=1)
