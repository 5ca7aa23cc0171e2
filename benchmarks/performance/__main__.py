"""Measures what KSI costs besides the model's work: python benchmarks/performance [ROW ...]

Run it in the development environment, with nothing else running.
"""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "tests"))

import loop_rows
import mining_rows
import peer_rows
import proxy_rows
import repository_rows
import scale_rows
import serving_rows
import transcript_rows

ROWS = {
    "overhead": peer_rows.overhead,
    "peers": peer_rows.against_peers,
    "isolation": peer_rows.isolation,
    "startup": peer_rows.startup,
    "busy": loop_rows.busy,
    "cache": loop_rows.cache,
    "repository": repository_rows.repository,
    "commits": repository_rows.commits,
    "mining": mining_rows.mining,
    "mining-at-head": mining_rows.mining_at_head,
    "text": scale_rows.text,
    "trials": scale_rows.trials,
    "growth": scale_rows.growth,
    "application": scale_rows.application,
    "bundle": scale_rows.bundle,
    "serving": serving_rows.serving,
    "folder": serving_rows.folder,
    "shared-cache": serving_rows.shared_cache,
    "retrieval": serving_rows.retrieval,
    "logs": transcript_rows.logs,
    "transcripts": transcript_rows.transcripts,
    "proxy": proxy_rows.proxy,
    "agents": proxy_rows.agents,
    "conversation": proxy_rows.conversation,
}

names = sys.argv[1:] or list(ROWS)
if unknown := set(names) - set(ROWS):
    sys.exit(f"unknown row {min(unknown)}; choose from: {', '.join(ROWS)}")
for name in names:
    print(f"\n{name}: {ROWS[name].__doc__}", flush=True)
    ROWS[name]()
