-- Texts are compared by code point, whatever the database's locale.
CREATE DOMAIN plain AS text COLLATE "C";

-- The order in which jobs, calls and questions were first stored: their column `n`.
CREATE SEQUENCE added;

CREATE TABLE jobs (
    n bigint NOT NULL,
    id plain PRIMARY KEY,
    root_id plain NOT NULL,
    parent_id plain,
    pattern_id text NOT NULL,
    key plain NOT NULL,
    status text NOT NULL,
    input_json text NOT NULL,
    spec_json text,
    session_id plain,
    kind text NOT NULL,
    created_at bigint NOT NULL,
    updated_at bigint NOT NULL,
    output_json text,
    error_json text,
    notes_json text,
    retired boolean NOT NULL
) WITH (fillfactor = 85);
CREATE INDEX jobs_by_key ON jobs (key);
CREATE INDEX jobs_by_root ON jobs (root_id);
CREATE INDEX jobs_by_parent ON jobs (parent_id) WHERE parent_id IS NOT NULL;
CREATE INDEX jobs_by_age ON jobs (created_at);
CREATE INDEX jobs_roots_by_age ON jobs (created_at) WHERE parent_id IS NULL;
CREATE INDEX jobs_by_session ON jobs (session_id, created_at) WHERE session_id IS NOT NULL;

-- `owner` is NULL once the lease is released.
CREATE TABLE leases (
    job_id plain PRIMARY KEY,
    owner bigint,
    token bigint NOT NULL,
    claims integer NOT NULL DEFAULT 0,
    pokes bigint NOT NULL DEFAULT 0,
    parked boolean NOT NULL DEFAULT false,
    wake_at bigint
);
CREATE INDEX leases_unparked ON leases (owner) WHERE NOT parked;
CREATE INDEX leases_by_wake ON leases (wake_at) WHERE wake_at IS NOT NULL;

CREATE TABLE events (
    job_id plain,
    seq integer,
    type text NOT NULL,
    at bigint NOT NULL,
    data_json text,
    PRIMARY KEY (job_id, seq)
);

CREATE TABLE entries (job_id plain, call plain, data_json text NOT NULL, PRIMARY KEY (job_id, call));

CREATE TABLE calls (
    n bigint NOT NULL,
    id plain PRIMARY KEY,
    account plain NOT NULL,
    root_id plain NOT NULL,
    job_id text NOT NULL,
    key plain NOT NULL,
    pattern_id text NOT NULL,
    step text NOT NULL,
    model text,
    status text NOT NULL,
    started_at bigint NOT NULL,
    price double precision,
    cost double precision,
    ended_at bigint,
    request_id text,
    checkpoint_json text,
    output_json text,
    failure_json text
);
CREATE INDEX calls_by_key ON calls (key);
CREATE INDEX calls_by_account ON calls (account);
CREATE INDEX calls_by_root ON calls (root_id);
CREATE INDEX calls_unsettled ON calls (n) WHERE status IN ('open', 'uncertain');

CREATE TABLE questions (
    n bigint NOT NULL,
    id plain,
    root_id plain,
    state text NOT NULL,
    data_json text NOT NULL,
    answer_json text,
    rejection_json text,
    PRIMARY KEY (root_id, id)
);

CREATE TABLE joins (job_id plain, waiter_id plain, PRIMARY KEY (job_id, waiter_id));
CREATE INDEX joins_by_waiter ON joins (waiter_id);

CREATE SEQUENCE assets_added MINVALUE 0;
CREATE TABLE assets (
    n bigint NOT NULL,
    context_id plain,
    asset_id plain,
    modality text NOT NULL,
    handle plain,
    seq bigint,
    record_json text NOT NULL,
    PRIMARY KEY (context_id, asset_id),
    UNIQUE (context_id, handle)
);
CREATE INDEX assets_by_seq ON assets (context_id, modality, seq);

CREATE TABLE transcripts (
    run_id plain,
    agent_id plain,
    seq bigint,
    message_json text NOT NULL,
    PRIMARY KEY (run_id, agent_id, seq)
);

-- One row for each open store. It holds the advisory lock `id` for as long as it lives. `serial` and `results` are
-- the receipt of its last transaction, for when the connection breaks before the reply arrives.
CREATE TABLE owners (
    id bigint PRIMARY KEY,
    connected_at timestamptz NOT NULL,
    wrote_at timestamptz,
    serial bigint NOT NULL DEFAULT 0,
    results jsonb
);

-- When a store first reached the server since it started. A crash or a failover empties an unlogged table.
CREATE UNLOGGED TABLE server_starts (started_at timestamptz PRIMARY KEY, reached_at timestamptz NOT NULL);

-- Calls in flight under a concurrency limit, and recent starts under a rate limit.
CREATE TABLE places (name plain, call uuid, owner bigint NOT NULL, PRIMARY KEY (call, name));
CREATE INDEX places_by_name ON places (name, owner);
CREATE TABLE call_starts (name plain NOT NULL, counts_until timestamptz NOT NULL);
CREATE INDEX call_starts_by_name ON call_starts (name, counts_until);
