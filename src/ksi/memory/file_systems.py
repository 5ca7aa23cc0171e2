"""What kind of file system a store lies on."""

import os
import re
from pathlib import Path

MOUNTS = Path("/proc/self/mounts")
_SHARED = re.compile(r"nfs4?|cifs|smb3|lustre|gpfs|beegfs|ceph|afs|9p|virtiofs|fuse\.(?!.*overl).*")


def is_on_a_network(path: Path) -> bool:
    """Whether other machines may open the file too. Only Linux tells."""
    lines = os.fsdecode(MOUNTS.read_bytes()).splitlines() if MOUNTS.exists() else []
    kinds = {_unescaped(fields[1]): fields[2] for fields in map(str.split, lines) if fields[2:]}
    above = (str(each) for each in Path(os.path.realpath(path)).parents)
    return bool(_SHARED.fullmatch(next((kinds[it] for it in above if it in kinds), "")))


def _unescaped(mount_point: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), mount_point)
