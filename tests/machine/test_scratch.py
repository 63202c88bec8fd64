import os
import pickle
from random import Random

from inturn.wire.scratch import SPILL_CHARS, Scratch, Spilled


def test_values_come_back_as_they_were_while_others_come_and_go():
    rng, scratch, kept = Random(1), Scratch(), []
    for _ in range(2_000):
        if len(kept) > 50 or (kept and rng.random() < 0.4):
            text, spilled = kept.pop(rng.randrange(len(kept)))
            assert (str(spilled), len(spilled), pickle.loads(pickle.dumps(spilled))) == (text, len(text), text)
        else:
            text = rng.randbytes(rng.randrange(SPILL_CHARS, 20_000)).decode("latin-1")
            kept.append((text, scratch.keep(text)))
            assert isinstance(kept[-1][1], Spilled)
    assert os.fstat(scratch._file).st_size < 100 * 30_000
    del kept, spilled
    assert (scratch.bytes_held, os.fstat(scratch._file).st_size) == (0, 0)


def test_a_value_that_cannot_be_written_stays_in_memory(monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path / "missing"))
    errors, text = [], "x" * SPILL_CHARS
    assert Scratch(errors.append).keep(text) is text
    assert [type(error) for error in errors] == [FileNotFoundError]
