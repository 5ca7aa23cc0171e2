-- Format 1. Columns marked "blob" hold the digest of compressed JSON in the blobs table.

CREATE TABLE blobs (
    digest TEXT PRIMARY KEY,  -- SHA-256 of the content
    data BLOB NOT NULL        -- zlib
);

CREATE TABLE experiments (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    settings TEXT NOT NULL,  -- JSON
    state TEXT NOT NULL,     -- running, stopped or finished
    updated_at REAL NOT NULL
);

CREATE TABLE tasks (
    experiment INTEGER NOT NULL REFERENCES experiments,
    id TEXT NOT NULL,
    position INTEGER NOT NULL,
    holdout INTEGER NOT NULL,
    fingerprint TEXT NOT NULL,
    statement TEXT NOT NULL,  -- what the solver is told
    keywords TEXT NOT NULL,   -- the rest of what it can see, for judging relevance
    spec TEXT NOT NULL,       -- blob: the whole task, hidden parts included
    files TEXT NOT NULL,      -- blob: the starting files
    PRIMARY KEY (experiment, id)
);

CREATE TABLE attempts (
    experiment INTEGER NOT NULL REFERENCES experiments,
    generation INTEGER NOT NULL,
    task_id TEXT NOT NULL,
    transcript TEXT NOT NULL,  -- blob: output, tool trace and runtime metadata
    change TEXT NOT NULL,      -- blob: the files that differ from the start
    usage TEXT NOT NULL,       -- JSON
    error TEXT,
    carried_from INTEGER,      -- the generation whose solution this row repeats
    PRIMARY KEY (experiment, task_id, generation)
);

CREATE TABLE grades (
    experiment INTEGER NOT NULL REFERENCES experiments,
    generation INTEGER NOT NULL,
    task_id TEXT NOT NULL,
    score REAL,            -- null: unscored
    error TEXT,
    result TEXT NOT NULL,  -- blob: the evaluator's result, hidden output included
    visible TEXT,          -- JSON: all that a model may read of this attempt; null: nothing
    PRIMARY KEY (experiment, task_id, generation)
);

CREATE TABLE old_grades (  -- the verdicts that `ksi regrade` replaced, oldest first
    experiment INTEGER NOT NULL REFERENCES experiments,
    generation INTEGER NOT NULL,
    task_id TEXT NOT NULL,
    score REAL,
    error TEXT,
    result TEXT NOT NULL,  -- blob
    replaced_at REAL NOT NULL
);

CREATE TABLE replies (  -- to knowledge calls; deleted when their generation ends
    experiment INTEGER NOT NULL REFERENCES experiments,
    request TEXT NOT NULL,  -- a hash of the model's name and the request
    body TEXT NOT NULL      -- JSON
);

CREATE TABLE journal (
    experiment INTEGER NOT NULL REFERENCES experiments,
    generation INTEGER NOT NULL,
    task_id TEXT NOT NULL,
    step INTEGER NOT NULL,
    entry TEXT NOT NULL,  -- JSON; deleted when the attempt is stored
    PRIMARY KEY (experiment, task_id, generation, step)
);

CREATE TABLE posts (
    experiment INTEGER NOT NULL REFERENCES experiments,
    id TEXT NOT NULL,
    generation INTEGER NOT NULL,
    task_id TEXT,
    body TEXT NOT NULL,  -- JSON
    PRIMARY KEY (experiment, id)
);
CREATE INDEX posts_by_task ON posts (experiment, task_id, generation);

CREATE TABLE lesson_versions (
    sequence INTEGER PRIMARY KEY,
    experiment INTEGER NOT NULL REFERENCES experiments,
    lesson_id TEXT NOT NULL,
    generation INTEGER NOT NULL,  -- 0: imported
    change_key TEXT NOT NULL,     -- versions that were committed together share it
    body TEXT NOT NULL            -- JSON; the highest sequence of a lesson is its present state
);
CREATE INDEX lesson_versions_by_change ON lesson_versions (experiment, change_key);

CREATE TABLE shown (
    experiment INTEGER NOT NULL REFERENCES experiments,
    generation INTEGER NOT NULL,
    task_id TEXT NOT NULL,
    lesson_id TEXT NOT NULL,
    PRIMARY KEY (experiment, task_id, generation, lesson_id)
);

CREATE TABLE steps (
    experiment INTEGER NOT NULL REFERENCES experiments,
    key TEXT NOT NULL,
    value TEXT NOT NULL,  -- JSON
    PRIMARY KEY (experiment, key)
);

CREATE TABLE dropped (
    experiment INTEGER NOT NULL REFERENCES experiments,
    key TEXT NOT NULL,
    generation INTEGER NOT NULL,
    phase TEXT NOT NULL,
    reason TEXT NOT NULL,
    PRIMARY KEY (experiment, key)
);

CREATE TABLE calls (
    id INTEGER PRIMARY KEY,
    experiment INTEGER NOT NULL REFERENCES experiments,
    generation INTEGER NOT NULL,
    phase TEXT NOT NULL,
    agent_id TEXT NOT NULL,
    model TEXT NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cache_creation_input_tokens INTEGER NOT NULL,
    cache_read_input_tokens INTEGER NOT NULL,
    estimated INTEGER NOT NULL,
    cost_usd REAL  -- null: unknown price
);
CREATE INDEX calls_by_unit ON calls (experiment, generation, agent_id);
