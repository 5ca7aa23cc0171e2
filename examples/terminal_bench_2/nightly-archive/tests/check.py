import os
import tarfile

with tarfile.open(f"{os.environ['ARCHIVE_DIR']}/reports.tar.gz", "r:gz") as archive:
    names = sorted(member.name for member in archive if member.isfile())
assert names == os.environ["EXPECTED"].split()
