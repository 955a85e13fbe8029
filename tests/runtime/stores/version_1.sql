-- A database as schema version 1 wrote it. It never changes: every later version must open it.
PRAGMA application_id = 1332896616;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE assets (
    n INTEGER PRIMARY KEY,
    context_id TEXT NOT NULL,
    asset_id TEXT NOT NULL,
    modality TEXT NOT NULL,
    handle TEXT,
    seq INTEGER,
    record_json TEXT NOT NULL
);
INSERT INTO "assets" VALUES(0,'ada','asset','image','image_1',1,'{"contextId":"ada","assetId":"asset","modality":"image","origin":"upload","referenceable":true,"createdAt":0,"handle":"image_1","seq":1}');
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
INSERT INTO "calls" VALUES(1,'call','root','root','step','step','p','draw','acme:draw','billed',1,0.04,0.04,2,NULL,NULL,NULL,NULL);
CREATE TABLE entries (
    job_id TEXT NOT NULL,
    call TEXT NOT NULL,
    data_json TEXT NOT NULL,
    PRIMARY KEY (job_id, call)
) WITHOUT ROWID;
INSERT INTO "entries" VALUES('root','draw','{}');
CREATE TABLE events (
    job_n INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    type TEXT NOT NULL,
    at INTEGER NOT NULL,
    data_json TEXT,
    PRIMARY KEY (job_n, seq)
) WITHOUT ROWID;
INSERT INTO "events" VALUES(1,1,'job:started',2,NULL);
INSERT INTO "events" VALUES(2,1,'job:completed',2,NULL);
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
INSERT INTO "jobs" VALUES(1,'root','root',NULL,'p','root','running','ada','pattern',1,2,0,NULL,NULL,NULL,NULL,'{}');
INSERT INTO "jobs" VALUES(2,'step','root','root','p','step','done',NULL,'pattern',1,2,0,NULL,NULL,'{"text":"a fox"}',NULL,'{}');
CREATE TABLE joins (
    job_id TEXT NOT NULL,
    waiter_id TEXT NOT NULL,
    PRIMARY KEY (job_id, waiter_id)
) WITHOUT ROWID;
INSERT INTO "joins" VALUES('step','root');
CREATE TABLE leases (
    job_id TEXT PRIMARY KEY,
    owner TEXT,
    token INTEGER NOT NULL,
    claims INTEGER NOT NULL DEFAULT 0,
    pokes INTEGER NOT NULL DEFAULT 0,
    parked INTEGER NOT NULL DEFAULT 0,
    wake_at INTEGER
) WITHOUT ROWID;
INSERT INTO "leases" VALUES('root',NULL,1,0,0,1,NULL);
CREATE TABLE questions (
    n INTEGER PRIMARY KEY,
    id TEXT NOT NULL,
    root_id TEXT NOT NULL,
    state TEXT NOT NULL,
    data_json TEXT NOT NULL,
    answer_json TEXT,
    rejection_json TEXT
);
INSERT INTO "questions" VALUES(1,'q','root','open','{}',NULL,NULL);
CREATE TABLE transcripts (
    run_id TEXT NOT NULL,
    agent_id TEXT NOT NULL,
    seq INTEGER NOT NULL,
    message_json TEXT NOT NULL,
    PRIMARY KEY (run_id, agent_id, seq)
);
INSERT INTO "transcripts" VALUES('root','agent',1,'{"seq":1,"ts":1,"kind":"user","raw":"hello"}');
CREATE UNIQUE INDEX jobs_by_id ON jobs (id);
CREATE INDEX jobs_by_key ON jobs (key);
CREATE INDEX jobs_by_parent ON jobs (parent_id, created_at);
CREATE INDEX jobs_by_age ON jobs (created_at);
CREATE INDEX jobs_by_session ON jobs (session_id, created_at) WHERE session_id IS NOT NULL;
CREATE INDEX leases_by_wake ON leases (parked, wake_at);
CREATE UNIQUE INDEX calls_by_id ON calls (id);
CREATE INDEX calls_by_key ON calls (key);
CREATE INDEX calls_by_account ON calls (account);
CREATE INDEX calls_of_resumes ON calls (root_id) WHERE root_id != account;
CREATE INDEX calls_unsettled ON calls (n) WHERE status = 'open' OR status = 'uncertain';
CREATE UNIQUE INDEX questions_by_root ON questions (root_id, id);
CREATE INDEX joins_by_waiter ON joins (waiter_id);
CREATE UNIQUE INDEX assets_by_id ON assets (context_id, asset_id);
CREATE UNIQUE INDEX assets_by_handle ON assets (context_id, handle);
CREATE INDEX assets_by_seq ON assets (context_id, modality, seq);
COMMIT;
