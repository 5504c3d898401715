"""A file that gatewayd writes for an agent is whole, or as it was."""

import subprocess
import sys

import pytest

WRITE = """
import resource, sys
from gatewayd.control.agents.files import serve_from_disk
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
serve_from_disk("fs/write_text_file", {"path": sys.argv[1], "content": sys.argv[2]}, ("/",), None)
"""


@pytest.mark.parametrize(("size", "fits"), [(0, True), (5, True), (90, True), (200, False)])
def test_a_write_that_does_not_fit_leaves_the_old_text(tmp_path, size, fits):
    (path := tmp_path / "notes").write_text("the old text")
    writing = subprocess.run([sys.executable, "-B", "-c", WRITE, path, "n" * size], capture_output=True, check=False)
    assert (writing.returncode == 0, path.read_text()) == (fits, "n" * size if fits else "the old text")
