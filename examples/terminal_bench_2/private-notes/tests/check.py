import os
from pathlib import Path

notes = Path("/app/notes.txt")
assert not os.access(notes, os.R_OK), "the auditor can still read the notes"
assert (notes.owner(), notes.stat().st_mode & 0o777, notes.stat().st_size) == ("clerk", 0o600, 23)
