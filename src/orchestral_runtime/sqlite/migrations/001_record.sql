-- `n` is the order in which rows were added. Long texts come last, so that the other columns are cheap to read.
CREATE TABLE jobs (
    n INTEGER PRIMARY KEY,
    id TEXT NOT NULL,
    root_id TEXT NOT NULL,
    parent_id TEXT,
    pattern_id TEXT NOT NULL,
    key TEXT NOT NULL,
    status TEXT NOT NULL,
    session_id TEXT,
    kind TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    retired INTEGER NOT NULL,
    notes_json TEXT,
    error_json TEXT,
    output_json TEXT,
    spec_json TEXT,
    input_json TEXT NOT NULL
);
CREATE UNIQUE INDEX jobs_by_id ON jobs (id);
CREATE INDEX jobs_by_key ON jobs (key);
-- Finds a job's children, and under NULL the roots by age.
CREATE INDEX jobs_by_parent ON jobs (parent_id, created_at);
CREATE INDEX jobs_by_age ON jobs (created_at);
CREATE INDEX jobs_by_session ON jobs (session_id, created_at) WHERE session_id IS NOT NULL;

-- `owner` names a lock file. It is NULL once the lease is released.
CREATE TABLE leases (
    job_id TEXT PRIMARY KEY,
    owner TEXT,
    token INTEGER NOT NULL,
    claims INTEGER NOT NULL DEFAULT 0,
    pokes INTEGER NOT NULL DEFAULT 0,
    parked INTEGER NOT NULL DEFAULT 0,
    wake_at INTEGER
) WITHOUT ROWID;
CREATE INDEX leases_by_wake ON leases (parked, wake_at);

CREATE TABLE events (
    job_n INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    type TEXT NOT NULL,
    at INTEGER NOT NULL,
    data_json TEXT,
    PRIMARY KEY (job_n, seq)
) WITHOUT ROWID;

CREATE TABLE entries (
    job_id TEXT NOT NULL,
    call TEXT NOT NULL,
    data_json TEXT NOT NULL,
    PRIMARY KEY (job_id, call)
) WITHOUT ROWID;

CREATE TABLE calls (
    n INTEGER PRIMARY KEY,
    id TEXT NOT NULL,
    account TEXT NOT NULL,
    root_id TEXT NOT NULL,
    job_id TEXT NOT NULL,
    key TEXT NOT NULL,
    pattern_id TEXT NOT NULL,
    step TEXT NOT NULL,
    model TEXT,
    status TEXT NOT NULL,
    started_at INTEGER NOT NULL,
    price REAL,
    cost REAL,
    ended_at INTEGER,
    request_id TEXT,
    checkpoint_json TEXT,
    output_json TEXT,
    failure_json TEXT
);
CREATE UNIQUE INDEX calls_by_id ON calls (id);
CREATE INDEX calls_by_key ON calls (key);
CREATE INDEX calls_by_account ON calls (account);
CREATE INDEX calls_of_resumes ON calls (root_id) WHERE root_id != account;
CREATE INDEX calls_unsettled ON calls (n) WHERE status = 'open' OR status = 'uncertain';

CREATE TABLE questions (
    n INTEGER PRIMARY KEY,
    id TEXT NOT NULL,
    root_id TEXT NOT NULL,
    state TEXT NOT NULL,
    data_json TEXT NOT NULL,
    answer_json TEXT,
    rejection_json TEXT
);
CREATE UNIQUE INDEX questions_by_root ON questions (root_id, id);

CREATE TABLE joins (
    job_id TEXT NOT NULL,
    waiter_id TEXT NOT NULL,
    PRIMARY KEY (job_id, waiter_id)
) WITHOUT ROWID;
CREATE INDEX joins_by_waiter ON joins (waiter_id);

CREATE TABLE assets (
    n INTEGER PRIMARY KEY,
    context_id TEXT NOT NULL,
    asset_id TEXT NOT NULL,
    modality TEXT NOT NULL,
    handle TEXT,
    seq INTEGER,
    record_json TEXT NOT NULL
);
CREATE UNIQUE INDEX assets_by_id ON assets (context_id, asset_id);
CREATE UNIQUE INDEX assets_by_handle ON assets (context_id, handle);
CREATE INDEX assets_by_seq ON assets (context_id, modality, seq);

CREATE TABLE transcripts (
    run_id TEXT NOT NULL,
    agent_id TEXT NOT NULL,
    seq INTEGER NOT NULL,
    message_json TEXT NOT NULL,
    PRIMARY KEY (run_id, agent_id, seq)
);
