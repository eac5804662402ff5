"""Files stay open until they are the least recently used."""

from cubetally.system.kept_open import KeptOpen


def test_the_least_recently_used_are_closed_first():
    kept, opened, closed = KeptOpen(), [], []
    for name in "abac":
        kept.get(name, lambda files, name=name: (opened.append(name), files.callback(closed.append, name)))
    kept.close(keep=2)
    assert (opened, closed) == (["a", "b", "c"], ["b"])
    kept.close()
    assert closed == ["b", "a", "c"]
