-- What each tree names: media ids, and the job that it continues.
CREATE TABLE refs (target plain, root_id plain, PRIMARY KEY (target, root_id));
CREATE INDEX refs_by_root ON refs (root_id);
CREATE INDEX assets_by_asset ON assets (asset_id);

INSERT INTO refs
SELECT DISTINCT found[1], root_id FROM (
    SELECT root_id, concat_ws(' ', input_json, spec_json, output_json, error_json, notes_json) AS text FROM jobs
    UNION ALL SELECT root_id, data_json FROM entries JOIN jobs ON id = job_id
    UNION ALL SELECT root_id, data_json FROM events JOIN jobs ON id = job_id
    UNION ALL SELECT root_id, concat_ws(' ', checkpoint_json, output_json, failure_json) FROM calls
    UNION ALL SELECT root_id, concat_ws(' ', data_json, answer_json, rejection_json) FROM questions
) AS texts, regexp_matches(text COLLATE "C", 'sha256-[0-9a-f]{64}', 'g') AS found;

-- The job ids in a root's spec are those of the jobs that it continues. A cast to JSON would fail on an escaped NUL.
INSERT INTO refs
SELECT DISTINCT earlier.id, later.id FROM jobs AS later
    CROSS JOIN regexp_matches(later.spec_json COLLATE "C", '"([0-9a-f-]{36})"', 'g') AS found
    JOIN jobs AS earlier ON earlier.id = found[1]
    WHERE later.parent_id IS NULL AND earlier.parent_id IS NULL AND earlier.id != later.id
        AND earlier.session_id IS NOT DISTINCT FROM later.session_id;

-- The tree `root_id` is not erased while `reader_id` has a lease.
CREATE TABLE pins (root_id plain, reader_id plain, PRIMARY KEY (root_id, reader_id));

-- Media that an erased tree named. It `is_unnamed` once the last such tree has gone, and then waits to be deleted.
CREATE TABLE released_media (asset_id plain PRIMARY KEY, active_at bigint NOT NULL, is_unnamed boolean NOT NULL);
CREATE INDEX released_media_unnamed ON released_media (active_at) WHERE is_unnamed;

CREATE TABLE identity (id uuid PRIMARY KEY);
INSERT INTO identity VALUES (gen_random_uuid());

-- The server cannot tell a killed process from a dropped connection, so an owner that loses its lock stays alive
-- until the time that its last heartbeat set.
ALTER TABLE owners ADD alive_until timestamptz;

CREATE OR REPLACE FUNCTION is_alive(owner bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    reached timestamptz;
BEGIN
    IF owner IS NULL THEN RETURN false; END IF;
    IF NOT pg_try_advisory_xact_lock_shared(owner) THEN RETURN true; END IF;
    -- A restart frees every lock, so those who were connected before it get time to come back.
    reached := coalesce((SELECT reached_at FROM server_starts WHERE started_at = pg_postmaster_start_time()), now());
    RETURN EXISTS (SELECT FROM owners WHERE id = owner
        AND (now() < alive_until OR connected_at < reached AND now() < reached + interval '10 seconds'));
END $$;

CREATE FUNCTION is_named(asset plain) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM refs WHERE target = asset) OR EXISTS (SELECT FROM assets WHERE asset_id = asset);
END $$;

CREATE FUNCTION release_media(targets plain[], at bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO released_media AS old
    SELECT id, at, NOT is_named(id) FROM (SELECT DISTINCT unnest(targets) AS id) AS ids
        WHERE id ~ '^sha256-[0-9a-f]{64}$'
    ON CONFLICT (asset_id) DO UPDATE SET active_at = greatest(old.active_at, at), is_unnamed = excluded.is_unnamed;
END $$;

CREATE OR REPLACE FUNCTION erase(root plain) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    tree plain[] := ARRAY(SELECT id FROM jobs WHERE root_id = root);
    targets plain[] := ARRAY(SELECT target FROM refs WHERE root_id = root
        UNION ALL SELECT asset_id FROM assets WHERE context_id = ANY (tree));
    active_at bigint := greatest(0, (SELECT max(updated_at) FROM jobs WHERE root_id = root),
        (SELECT max(ended_at) FROM calls WHERE root_id = root));
BEGIN
    DELETE FROM jobs WHERE root_id = root;
    DELETE FROM leases WHERE job_id = root;
    DELETE FROM questions WHERE root_id = root;
    DELETE FROM refs WHERE root_id = root;
    DELETE FROM pins WHERE root_id = root;
    DELETE FROM events WHERE job_id = ANY (tree);
    DELETE FROM entries WHERE job_id = ANY (tree);
    DELETE FROM joins WHERE job_id = ANY (tree) OR waiter_id = ANY (tree);
    DELETE FROM assets WHERE context_id = ANY (tree);
    DELETE FROM transcripts WHERE run_id = ANY (tree);
    UPDATE calls SET output_json = NULL, failure_json = NULL,
        checkpoint_json = CASE WHEN status IN ('open', 'uncertain') THEN checkpoint_json END WHERE root_id = root;
    PERFORM release_media(targets, active_at);
END $$;

CREATE FUNCTION erase_trees(w jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    roots plain[] := ARRAY(SELECT jsonb_array_elements_text(w->'root_ids'));
    context plain := w->>'context_id';
    targets plain[] := ARRAY(SELECT asset_id FROM assets WHERE context_id = context);
BEGIN
    IF EXISTS (SELECT FROM refs WHERE target = ANY (roots) AND root_id != ALL (roots)) OR EXISTS (
        SELECT FROM pins JOIN leases ON job_id = reader_id WHERE root_id = ANY (roots) AND reader_id != ALL (roots)
    ) THEN RETURN 'false'; END IF;
    PERFORM erase(root) FROM unnest(roots) AS root;
    DELETE FROM assets WHERE context_id = context;
    PERFORM release_media(targets, (w->>'at')::bigint);
    RETURN 'true';
END $$;

-- Every transaction calls this first. Erasing excludes all other writes, any of which may pin or name what it frees.
CREATE FUNCTION lock_record(is_erasing boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF is_erasing THEN
        PERFORM pg_advisory_xact_lock(hashtext(current_schema()), -2);
    ELSE
        PERFORM pg_advisory_xact_lock_shared(hashtext(current_schema()), -2);
    END IF;
END $$;

ALTER TABLE calls ADD session_id plain, ADD metadata_json text;
UPDATE calls SET session_id = jobs.session_id FROM jobs WHERE jobs.id = calls.root_id AND jobs.session_id IS NOT NULL;
CREATE INDEX calls_by_start ON calls (started_at);

-- The ways of grouping calls that some spend limit has used, and the running totals of each. '' stands for none.
-- Until a scope `is_complete`, its totals hold only the changes since it was added.
CREATE TABLE spend_scopes (per plain, period plain, is_complete boolean NOT NULL, PRIMARY KEY (per, period));
CREATE TABLE spend_totals (
    per plain,
    period plain,
    member plain,
    date plain,
    used double precision NOT NULL,
    PRIMARY KEY (per, period, member, date)
);

-- The calls that started before `summarized.until`, summed by day. `labels` is a hash of the next four columns, which
-- can be NULL or too long for an index.
CREATE TABLE spend_days (
    day integer,
    labels uuid,
    session_id plain,
    model text,
    pattern_id text NOT NULL,
    metadata_json text,
    calls bigint NOT NULL,
    known double precision NOT NULL,
    unknown_calls bigint NOT NULL,
    reserved double precision NOT NULL,
    PRIMARY KEY (day, labels)
);
CREATE TABLE summarized (until bigint PRIMARY KEY);
INSERT INTO summarized VALUES (0);

-- One call as a row of `spend_days`, or no row if it was reused.
CREATE FUNCTION sums_of(c calls) RETURNS SETOF spend_days LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT (c.started_at / 86400000)::integer, NULL::uuid, c.session_id, c.model, c.pattern_id, c.metadata_json,
        1::bigint, coalesce(c.cost, 0), (c.cost IS NULL)::integer::bigint,
        CASE WHEN c.cost IS NULL THEN coalesce(c.price, 0) ELSE 0 END
    WHERE c.status != 'reused'
$$;

CREATE FUNCTION add_sums(sums spend_days[], sign integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO spend_days AS old
    SELECT day, encode(substr(sha256(textsend(ROW(session_id, model, pattern_id, metadata_json)::text)), 1, 16), 'hex')::uuid,
        session_id, model, pattern_id, metadata_json,
        sign * sum(calls), sign * sum(known), sign * sum(unknown_calls), sign * sum(reserved)
        FROM unnest(sums) GROUP BY day, session_id, model, pattern_id, metadata_json
    ON CONFLICT (day, labels) DO UPDATE SET calls = old.calls + excluded.calls, known = old.known + excluded.known,
        unknown_calls = old.unknown_calls + excluded.unknown_calls, reserved = old.reserved + excluded.reserved;
END $$;

-- Adds the next 1,000 calls to `spend_days`, once there are that many, and returns whether it did. It leaves the calls
-- of the last minute, most of which will still change. Every store calls it with its heartbeat.
CREATE FUNCTION summarize() RETURNS boolean LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
DECLARE
    since bigint := (SELECT until FROM summarized);
    newest bigint := (SELECT max(started_at) FROM calls);
    cut bigint := (SELECT started_at + 1 FROM calls WHERE started_at >= since AND started_at < newest - 60000
        ORDER BY started_at OFFSET 999 LIMIT 1);
BEGIN
    IF cut IS NULL THEN RETURN false; END IF;
    -- Each call is then either committed, and summed here, or written by a transaction that sees the new `until`.
    PERFORM lock_record(true);
    UPDATE summarized SET until = cut WHERE until = since;
    IF FOUND THEN
        PERFORM add_sums(ARRAY(SELECT s FROM calls, sums_of(calls) AS s WHERE started_at >= since AND started_at < cut), 1);
    END IF;
    RETURN true;
END $$;

-- Rows that add up to the calls of a span. Whole days come from the summary. Partial days at either end, and the newest
-- calls, come from the ledger.
CREATE FUNCTION sums_between(since bigint, before bigint) RETURNS SETOF spend_days LANGUAGE sql STABLE AS $$
    SELECT * FROM spend_days WHERE day >= (since + 86399999) / 86400000 AND day < before / 86400000
    UNION ALL SELECT s.* FROM calls, sums_of(calls) AS s
        WHERE started_at >= since AND started_at < least((since + 86399999) / 86400000 * 86400000, before)
    UNION ALL SELECT s.* FROM calls, sums_of(calls) AS s
        WHERE started_at < before AND started_at >= greatest((since + 86399999) / 86400000 * 86400000,
            least(before / 86400000 * 86400000, (SELECT until FROM summarized)))
$$;

CREATE FUNCTION group_of(dimension text, day integer, session_id text, model text, pattern_id text, metadata_json text)
RETURNS text LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT CASE dimension
        WHEN '' THEN NULL
        WHEN 'session' THEN session_id
        WHEN 'model' THEN model
        WHEN 'pattern' THEN pattern_id
        WHEN 'day' THEN to_char((date '1970-01-01' + day)::timestamp, 'YYYY-MM-DD')
        WHEN 'month' THEN to_char((date '1970-01-01' + day)::timestamp, 'YYYY-MM')
        ELSE metadata_json::jsonb->>substr(dimension, length('metadata.') + 1)
    END
$$;

CREATE FUNCTION group_of(c calls, dimension text) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT group_of(dimension, (c.started_at / 86400000)::integer, c.session_id, c.model, c.pattern_id, c.metadata_json)
$$;

-- One lock guards all totals, because a transaction meets them in no fixed order. It is taken after keys and trees.
CREATE FUNCTION lock_totals() RETURNS void LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock(hashtext(current_schema()), -3);
$$;

CREATE FUNCTION charge() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    change double precision := coalesce(NEW.cost, NEW.price, 0) - coalesce(OLD.cost, OLD.price, 0);
BEGIN
    IF NEW.started_at < (SELECT until FROM summarized) THEN
        PERFORM lock_totals();
        IF TG_OP = 'UPDATE' THEN PERFORM add_sums(ARRAY(SELECT sums_of(OLD)), -1); END IF;
        PERFORM add_sums(ARRAY(SELECT sums_of(NEW)), 1);
    END IF;
    IF change != 0 AND EXISTS (SELECT FROM spend_scopes) THEN
        PERFORM lock_totals();
        INSERT INTO spend_totals AS total
        SELECT per, period, coalesce(group_of(NEW, per), ''), coalesce(group_of(NEW, period), ''), change
            FROM spend_scopes
        ON CONFLICT (per, period, member, date) DO UPDATE SET used = total.used + change;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER charge AFTER INSERT OR UPDATE OF cost, price ON calls FOR EACH ROW EXECUTE FUNCTION charge();

DO $$ BEGIN WHILE summarize() LOOP END LOOP; END $$;

-- Counts changes to a scope's totals from now on.
CREATE FUNCTION add_scope(new_per text, new_period text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM spend_scopes WHERE per = new_per AND period = new_period) THEN RETURN; END IF;
    -- Each call is then either committed already, or written by a transaction that sees the scope.
    LOCK TABLE calls IN SHARE ROW EXCLUSIVE MODE;
    INSERT INTO spend_scopes VALUES (new_per, new_period, false) ON CONFLICT DO NOTHING;
END $$;

-- Adds what each total lacks: the ledger's sum, less the changes counted so far. Both come from one snapshot, and later
-- writes change them equally, so no lock is needed while the ledger is read.
CREATE FUNCTION complete_scope(new_per text, new_period text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    missing spend_totals[];
BEGIN
    IF (SELECT is_complete FROM spend_scopes WHERE per = new_per AND period = new_period) THEN RETURN; END IF;
    missing := ARRAY(SELECT ROW(new_per, new_period, member, date, sum(used))::spend_totals FROM (
        SELECT coalesce(group_of(new_per, day, session_id, model, pattern_id, metadata_json), '') AS member,
            coalesce(group_of(new_period, day, session_id, model, pattern_id, metadata_json), '') AS date,
            known + reserved AS used FROM sums_between(0, 4611686018427387904)
        UNION ALL SELECT member, date, -used FROM spend_totals WHERE per = new_per AND period = new_period
    ) AS parts GROUP BY member, date);
    PERFORM lock_totals();
    UPDATE spend_scopes SET is_complete = true WHERE per = new_per AND period = new_period AND NOT is_complete;
    IF FOUND THEN
        INSERT INTO spend_totals AS total SELECT * FROM unnest(missing)
        ON CONFLICT (per, period, member, date) DO UPDATE SET used = total.used + excluded.used;
    END IF;
END $$;

CREATE FUNCTION intend(w jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    c calls;
    cap jsonb;
    place integer := 0;
    so_far double precision;
BEGIN
    IF NOT is_unfinished(w->'call'->>'job_id') THEN RETURN 'false'; END IF;
    IF w->'caps' != '[]' THEN
        c := jsonb_populate_record(NULL::calls, w->'call');
        FOR cap IN SELECT it FROM jsonb_array_elements(w->'caps') AS it WHERE NOT EXISTS (
            SELECT FROM spend_scopes WHERE per = it->>'per' AND period = it->>'period' AND is_complete
        ) LOOP
            PERFORM add_scope(cap->>'per', cap->>'period');
            PERFORM complete_scope(cap->>'per', cap->>'period');
        END LOOP;
        PERFORM lock_totals();
        FOR cap IN SELECT jsonb_array_elements(w->'caps') LOOP
            SELECT coalesce(sum(used), 0) INTO so_far FROM spend_totals
                WHERE per = cap->>'per' AND period = cap->>'period'
                AND member = coalesce(group_of(c, cap->>'per'), '') AND date = coalesce(group_of(c, cap->>'period'), '');
            IF so_far + coalesce(c.cost, c.price, 0) > (cap->'amount')::double precision THEN
                RETURN jsonb_build_array(place, so_far);
            END IF;
            place := place + 1;
        END LOOP;
    END IF;
    PERFORM put_call(w->'call');
    RETURN 'true';
END $$;

CREATE TABLE deliveries (
    id plain PRIMARY KEY,
    body_json text NOT NULL,
    created_at bigint NOT NULL,
    due_at bigint NOT NULL,
    attempts integer NOT NULL
);
CREATE INDEX deliveries_by_due ON deliveries (due_at);

CREATE FUNCTION reschedule(w jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    seen deliveries := jsonb_populate_record(NULL::deliveries, w->'old');
BEGIN
    IF w->>'due_at' IS NULL THEN
        DELETE FROM deliveries WHERE (id, due_at, attempts) = (seen.id, seen.due_at, seen.attempts);
    ELSE
        UPDATE deliveries SET due_at = (w->>'due_at')::bigint, attempts = (w->>'attempts')::integer
            WHERE (id, due_at, attempts) = (seen.id, seen.due_at, seen.attempts);
    END IF;
    RETURN to_jsonb(FOUND);
END $$;

-- A write is a JSON object with a `tag`. Tags and field names belong to the schema, and `_batches.py` spells them out,
-- so that Python's classes and fields can be renamed.
CREATE OR REPLACE FUNCTION apply_write(me bigint, w jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    root plain := w->>'root_id';
    admission jsonb;
BEGIN
    CASE w->>'tag'
    WHEN 'emit' THEN RETURN emit(w);
    WHEN 'move' THEN RETURN move_job(w);
    WHEN 'admit' THEN
        IF w->>'continues' IS NOT NULL AND NOT EXISTS (SELECT FROM jobs WHERE id = w->>'continues'
            AND root_id = id AND session_id IS NOT DISTINCT FROM w->'row'->>'session_id')
        THEN RETURN '{"refused": true}'; END IF;
        admission := admit(me, w);
        INSERT INTO pins SELECT coalesce(admission->'holder', admission->'previous')->>'root_id', id FROM jobs
            WHERE admission ?| ARRAY['holder', 'previous'] AND id = w->'row'->>'root_id' ON CONFLICT DO NOTHING;
        RETURN admission;
    WHEN 'references' THEN
        -- The limit keeps the planner from joining with the whole table.
        INSERT INTO refs SELECT pair->>0, root_id FROM jsonb_array_elements(w->'pairs') AS pair,
            LATERAL (SELECT root_id FROM jobs WHERE id = pair->>1 LIMIT 1) AS job ON CONFLICT DO NOTHING;
    WHEN 'entry' THEN
        INSERT INTO entries VALUES (w->>'job_id', w->>'call', w->>'data_json')
            ON CONFLICT (job_id, call) DO UPDATE SET data_json = excluded.data_json;
    WHEN 'call' THEN PERFORM put_call(w->'call');
    WHEN 'intent' THEN RETURN intend(w);
    WHEN 'enqueue' THEN
        INSERT INTO deliveries SELECT (jsonb_populate_record(NULL::deliveries, w->'delivery')).*
            FROM jobs WHERE id = w->>'job_id' AND status = w->>'status' ON CONFLICT DO NOTHING;
    WHEN 'reschedule' THEN RETURN reschedule(w);
    WHEN 'settle' THEN RETURN settle(w);
    WHEN 'replace' THEN RETURN replace_job(w);
    WHEN 'reply' THEN RETURN reply(w);
    WHEN 'release' THEN RETURN release_lease(w);
    WHEN 'retire' THEN UPDATE jobs SET retired = true WHERE key = w->>'key' AND NOT retired;
    WHEN 'poke' THEN UPDATE leases SET pokes = pokes + 1, parked = false, wake_at = NULL WHERE job_id = root;
    WHEN 'progress' THEN UPDATE leases SET claims = 0 WHERE job_id = root AND claims > 0;
    WHEN 'join' THEN INSERT INTO joins VALUES (w->>'job_id', w->>'waiter_id') ON CONFLICT DO NOTHING;
    WHEN 'claim' THEN RETURN claim(me, root, (w->>'token')::bigint);
    WHEN 'erase' THEN RETURN erase_trees(w);
    WHEN 'acquire_slots' THEN RETURN take_places(me, w);
    WHEN 'release_slots' THEN
        DELETE FROM places WHERE call = (w->>'call')::uuid;
        IF FOUND THEN PERFORM pg_notify(current_schema(), 'places'); END IF;
    END CASE;
    RETURN NULL;
END $$;
