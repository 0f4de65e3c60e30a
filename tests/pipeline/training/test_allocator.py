"""The allocator setting of CPU training, in a new process, whose heap has no free blocks."""

import platform
import subprocess
import sys

import pytest

from vqaflow.pipeline.training import allocator

SCRIPT = """
import runpy, sys
from pathlib import Path

def print_resident_pages():
    print(Path("/proc/self/statm").read_text().split()[1])

with runpy.run_path(sys.argv[1])["keep_freed_memory"]():
    blocks = [b"x" * (8 << 20) for _ in range(12)]
    print_resident_pages()
    del blocks
    print_resident_pages()
print_resident_pages()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_keep_freed_memory_releases_memory_only_on_exit():
    output = subprocess.check_output([sys.executable, "-c", SCRIPT, allocator.__file__])
    allocated_pages, retained_pages, final_pages = map(int, output.split())
    assert retained_pages > 0.95 * allocated_pages
    assert final_pages < 0.5 * allocated_pages
