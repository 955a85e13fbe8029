ALTER TABLE calls ADD session_id TEXT;
ALTER TABLE calls ADD metadata_json TEXT;
UPDATE calls SET session_id = (SELECT session_id FROM jobs WHERE id = calls.root_id);
CREATE INDEX calls_by_start ON calls (started_at);

-- The calls that started before `summarized.until`, summed by day. A key cannot hold NULL, so the number 0 stands for it.
CREATE TABLE spend_days (
    day INTEGER NOT NULL,
    session_id NOT NULL,
    model NOT NULL,
    pattern_id TEXT NOT NULL,
    metadata_json NOT NULL,
    calls INTEGER NOT NULL,
    known REAL NOT NULL,
    unknown_calls INTEGER NOT NULL,
    reserved REAL NOT NULL,
    PRIMARY KEY (day, session_id, model, pattern_id, metadata_json)
) WITHOUT ROWID;
INSERT INTO spend_days SELECT started_at / 86400000, coalesce(session_id, 0), coalesce(model, 0), pattern_id, 0,
    count(*), total(cost), count(*) - count(cost), total(CASE WHEN cost IS NULL THEN price END)
    FROM calls WHERE status != 'reused' GROUP BY 1, 2, 3, 4;
CREATE TABLE summarized (until INTEGER NOT NULL);
INSERT INTO summarized SELECT coalesce(max(started_at) + 1, 0) FROM calls;

-- The ways of grouping calls that some spend limit has used, and the running totals of each. '' stands for none.
-- Until a scope `is_complete`, its totals hold only the changes since it was added.
CREATE TABLE spend_scopes (
    per TEXT NOT NULL,
    period TEXT NOT NULL,
    is_complete INTEGER NOT NULL,
    PRIMARY KEY (per, period)
) WITHOUT ROWID;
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
