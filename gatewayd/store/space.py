"""How much this process may still write to a file system."""

import os
import sys


def free_bytes(path: str) -> int:
    facts = os.statvfs(path)
    if not facts.f_blocks:  # some network and FUSE file systems do not say
        return sys.maxsize
    return facts.f_frsize * (facts.f_bavail if os.geteuid() else facts.f_bfree)
