-- What each tree names: media ids, and the job that it continues.
CREATE TABLE refs (target TEXT NOT NULL, root_id TEXT NOT NULL, PRIMARY KEY (target, root_id)) WITHOUT ROWID;
CREATE INDEX refs_by_root ON refs (root_id);
CREATE INDEX assets_by_asset ON assets (asset_id);

-- The tree `root_id` is not erased while `reader_id` has a lease.
CREATE TABLE pins (root_id TEXT NOT NULL, reader_id TEXT NOT NULL, PRIMARY KEY (root_id, reader_id)) WITHOUT ROWID;

-- Media that an erased tree named. It `is_unnamed` once the last such tree has gone, and then waits to be deleted.
CREATE TABLE released_media (
    asset_id TEXT PRIMARY KEY,
    active_at INTEGER NOT NULL,
    is_unnamed INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX released_media_unnamed ON released_media (active_at) WHERE is_unnamed;

CREATE TABLE identity (id TEXT NOT NULL);
INSERT INTO identity VALUES (lower(hex(randomblob(16))));

-- `media_ids` is defined by the connection that migrates.
INSERT OR IGNORE INTO refs
SELECT found.value, texts.root_id FROM (
    SELECT root_id, media_ids(input_json, spec_json, output_json, error_json, notes_json) AS ids FROM jobs
    UNION ALL SELECT root_id, media_ids(data_json) FROM entries JOIN jobs ON id = job_id
    UNION ALL SELECT root_id, media_ids(data_json) FROM events JOIN jobs ON n = job_n
    UNION ALL SELECT root_id, media_ids(checkpoint_json, output_json, failure_json) FROM calls
    UNION ALL SELECT root_id, media_ids(data_json, answer_json, rejection_json) FROM questions
) AS texts, json_each(texts.ids) AS found;

-- A root's spec is stored as [fields, account, the job that it resumes, redo].
INSERT OR IGNORE INTO refs
SELECT earlier.id, later.id FROM jobs AS later CROSS JOIN jobs AS earlier INDEXED BY jobs_by_id
    ON earlier.id = CASE WHEN json_valid(later.spec_json) THEN
        coalesce(json_extract(later.spec_json, '$[2]'), json_extract(later.spec_json, '$[0].resume_from_run_id')) END
    WHERE later.parent_id IS NULL AND earlier.parent_id IS NULL AND earlier.session_id IS later.session_id;
