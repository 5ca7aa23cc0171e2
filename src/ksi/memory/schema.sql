-- Format 2. Columns marked "blob" hold the digest of compressed JSON in the blobs table.

CREATE TABLE IF NOT EXISTS blobs (
    digest TEXT PRIMARY KEY,  -- SHA-256 of the content
    data BLOB NOT NULL        -- zlib
);

CREATE TABLE IF NOT EXISTS experiments (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    settings TEXT NOT NULL,  -- JSON
    state TEXT NOT NULL,     -- running, stopped or finished
    updated_at REAL NOT NULL
);

CREATE TABLE IF NOT EXISTS tasks (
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

CREATE TABLE IF NOT EXISTS attempts (
    experiment INTEGER NOT NULL REFERENCES experiments,
    key TEXT NOT NULL,         -- a hash of the task, the memory, the settings and the repeat
    transcript TEXT NOT NULL,  -- blob: output, tool trace and runtime metadata
    change TEXT NOT NULL,      -- blob: the files that differ from the start
    usage TEXT NOT NULL,       -- JSON
    error TEXT,
    stop_reason TEXT,          -- why it ended early
    tokens INTEGER NOT NULL DEFAULT 0,
    turns INTEGER NOT NULL DEFAULT 0,  -- model calls
    cost_usd REAL,             -- null: unknown
    seconds REAL,              -- null: unknown
    origin TEXT,               -- a hash of its comparison and settings; null: never shared
    score REAL,                -- null: unscored
    grade_error TEXT,
    result TEXT,   -- blob: the evaluator's result, hidden output included; null: not graded yet
    visible TEXT,  -- JSON: all that a model may read of this attempt; null: nothing
    PRIMARY KEY (key, experiment)
);

CREATE TABLE IF NOT EXISTS uses (  -- why an attempt was asked for; one attempt may serve several purposes
    experiment INTEGER NOT NULL REFERENCES experiments,
    purpose TEXT NOT NULL,  -- only 'generation' counts toward the run's scores
    generation INTEGER NOT NULL,
    task_id TEXT NOT NULL,
    key TEXT NOT NULL,
    memory TEXT NOT NULL,   -- a hash of what the agent was given; empty: nothing
    repeat INTEGER NOT NULL,
    lessons_version TEXT,
    lessons_shown TEXT,     -- JSON; null for a generation, whose lessons are in `shown`
    carried_from INTEGER,   -- the generation whose solution this row repeats
    PRIMARY KEY (experiment, purpose, task_id, generation, key)
) WITHOUT ROWID;

CREATE VIEW grades AS  -- the graded attempts of the generations
SELECT experiment, generation, task_id, score, grade_error AS error, result,
    CASE WHEN carried_from IS NULL THEN visible END AS visible
FROM uses JOIN attempts USING (experiment, key)
WHERE purpose = 'generation' AND result IS NOT NULL;

CREATE TABLE IF NOT EXISTS old_grades (  -- the verdicts that `ksi regrade` replaced, oldest first
    experiment INTEGER NOT NULL REFERENCES experiments,
    generation INTEGER NOT NULL,
    task_id TEXT NOT NULL,
    score REAL,
    error TEXT,
    result TEXT NOT NULL,  -- blob
    replaced_at REAL NOT NULL
);

CREATE TABLE IF NOT EXISTS replies (  -- to knowledge calls; deleted when their generation ends
    experiment INTEGER NOT NULL REFERENCES experiments,
    request TEXT NOT NULL,  -- a hash of the model's name and the request
    body TEXT NOT NULL      -- JSON
);

CREATE TABLE IF NOT EXISTS journal (
    experiment INTEGER NOT NULL REFERENCES experiments,
    key TEXT NOT NULL,    -- the attempt's
    step INTEGER NOT NULL,
    entry TEXT NOT NULL,  -- JSON; deleted when the attempt is stored
    PRIMARY KEY (experiment, key, step)
);

CREATE TABLE IF NOT EXISTS posts (
    experiment INTEGER NOT NULL REFERENCES experiments,
    id TEXT NOT NULL,
    generation INTEGER NOT NULL,
    task_id TEXT,
    body TEXT NOT NULL,  -- JSON
    PRIMARY KEY (experiment, id)
);
CREATE INDEX IF NOT EXISTS posts_by_task ON posts (experiment, task_id, generation);

CREATE TABLE IF NOT EXISTS lesson_versions (
    sequence INTEGER PRIMARY KEY,
    experiment INTEGER NOT NULL REFERENCES experiments,
    lesson_id TEXT NOT NULL,
    generation INTEGER NOT NULL,  -- 0: imported
    change_key TEXT NOT NULL,     -- versions that were committed together share it
    body TEXT NOT NULL            -- JSON; the highest sequence of a lesson is its present state
);
CREATE INDEX IF NOT EXISTS lesson_versions_by_change ON lesson_versions (experiment, change_key);

CREATE TABLE IF NOT EXISTS shown (
    experiment INTEGER NOT NULL REFERENCES experiments,
    generation INTEGER NOT NULL,
    task_id TEXT NOT NULL,
    lesson_id TEXT NOT NULL,
    PRIMARY KEY (experiment, task_id, generation, lesson_id)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS steps (
    experiment INTEGER NOT NULL REFERENCES experiments,
    key TEXT NOT NULL,
    value TEXT NOT NULL,  -- JSON
    PRIMARY KEY (experiment, key)
);

CREATE TABLE IF NOT EXISTS dropped (
    experiment INTEGER NOT NULL REFERENCES experiments,
    key TEXT NOT NULL,
    generation INTEGER NOT NULL,
    phase TEXT NOT NULL,
    reason TEXT NOT NULL,
    PRIMARY KEY (experiment, key)
);

CREATE TABLE IF NOT EXISTS calls (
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
    cost_usd REAL,  -- null: unknown price
    attempt TEXT NOT NULL,  -- the key of the attempt that it made or graded
    shared INTEGER NOT NULL  -- another experiment paid for it, so it is not on this one's bill
);
CREATE INDEX IF NOT EXISTS calls_by_attempt ON calls (experiment, attempt);
