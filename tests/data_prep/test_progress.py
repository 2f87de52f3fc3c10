import threading

import pytest

from data_prep import progress


@pytest.mark.parametrize(("voxels", "together"), [(512 * 512 * 500, 1), (512 * 512 * 150, 3), (256 * 256 * 20, 6)])
def test_as_many_scans_are_read_at_once_as_their_size_allows(monkeypatch, voxels, together):
    monkeypatch.setattr(progress, "cores", lambda: 64)
    meeting, reading, most = threading.Barrier(together, timeout=20), set(), []

    def read(number):
        reading.add(number)
        most.append(len(reading))
        if number:  # the first is read alone, and tells the size
            meeting.wait()
            threading.Event().wait(0.02)  # time for one too many to begin
        reading.remove(number)
        return number

    assert progress.in_parallel(read, range(7), "Reading", lambda _: voxels) == list(range(7))
    assert max(most) == together
