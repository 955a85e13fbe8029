ALTER TABLE calls ADD session_id TEXT;
ALTER TABLE calls ADD metadata_json TEXT;
UPDATE calls SET session_id = (SELECT session_id FROM jobs WHERE id = calls.root_id);
CREATE INDEX calls_by_start ON calls (started_at);

-- The ways of grouping calls that some spend limit has used, and the running totals of each. '' stands for none.
CREATE TABLE spend_scopes (per TEXT NOT NULL, period TEXT NOT NULL, PRIMARY KEY (per, period)) WITHOUT ROWID;
CREATE TABLE spend_totals (
    per TEXT NOT NULL,
    period TEXT NOT NULL,
    member TEXT NOT NULL,
    date TEXT NOT NULL,
    used REAL NOT NULL,
    PRIMARY KEY (per, period, member, date)
) WITHOUT ROWID;

CREATE TABLE deliveries (
    id TEXT PRIMARY KEY,
    body_json TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    due_at INTEGER NOT NULL,
    attempts INTEGER NOT NULL
);
CREATE INDEX deliveries_by_due ON deliveries (due_at);
