-- A transaction is one call of `apply_batches`, so a process that freezes holds no lock. Each write is a JSON object
-- with the fields that `orchestral_core.record` gives it.

CREATE FUNCTION is_alive(owner bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    reached timestamptz;
BEGIN
    IF owner IS NULL THEN RETURN false; END IF;
    IF NOT pg_try_advisory_xact_lock_shared(owner) THEN RETURN true; END IF;
    -- A restart frees every lock, so those who were connected before it get time to come back.
    reached := coalesce((SELECT reached_at FROM server_starts WHERE started_at = pg_postmaster_start_time()), now());
    RETURN now() < reached + interval '10 seconds'
        AND EXISTS (SELECT FROM owners WHERE id = owner AND connected_at < reached);
END $$;

CREATE FUNCTION is_unfinished(job plain) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM jobs WHERE id = job AND status IN ('queued', 'running'));
END $$;

CREATE FUNCTION add_event(job plain, w jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    last integer := (SELECT seq FROM events WHERE job_id = job ORDER BY seq DESC LIMIT 1);
BEGIN
    INSERT INTO events VALUES (job, coalesce(last, 0) + 1, w->>'type', (w->>'at')::bigint, w->>'data_json');
    RETURN to_jsonb(coalesce(last, 0) + 1);
END $$;

CREATE FUNCTION emit(w jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    RETURN CASE WHEN is_unfinished(w->>'job_id') THEN add_event(w->>'job_id', w) END;
END $$;

CREATE FUNCTION admit(me bigint, w jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    job jobs := jsonb_populate_record(NULL::jobs, w->'row');
    claimed boolean := w->'claim';
    family plain := w->>'family';
    other jobs;
BEGIN
    IF job.parent_id IS NOT NULL AND NOT is_unfinished(job.parent_id) THEN RETURN '{"refused": true}'; END IF;
    -- "+ 0" keeps the planner from walking the whole table by age.
    SELECT * INTO other FROM jobs WHERE key = job.key AND NOT retired
        AND (status = 'done' AND (w->'reuse')::boolean OR status IN ('queued', 'running') AND (w->'join')::boolean)
        ORDER BY created_at + 0 DESC, n LIMIT 1;
    IF FOUND THEN RETURN jsonb_build_object('holder', to_jsonb(other) - 'n'); END IF;
    SELECT * INTO other FROM jobs WHERE key = job.key ORDER BY n DESC LIMIT 1;
    IF NOT FOUND AND family IS NOT NULL THEN
        SELECT * INTO other FROM jobs WHERE key BETWEEN family AND family || chr(1114111) ORDER BY n DESC LIMIT 1;
    END IF;
    job.n := nextval('added');
    INSERT INTO jobs VALUES (job.*) ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN RAISE 'duplicate job id' USING ERRCODE = 'OR001', DETAIL = job.id; END IF;
    IF job.parent_id IS NULL AND job.status IN ('queued', 'running') THEN
        INSERT INTO leases (job_id, owner, token) VALUES (job.id, CASE WHEN claimed THEN me END, claimed::integer);
    END IF;
    RETURN CASE WHEN other.id IS NULL THEN '{}' ELSE jsonb_build_object('previous', to_jsonb(other) - 'n') END;
END $$;

CREATE FUNCTION move_job(w jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    job plain := w->>'job_id';
    is_root boolean;
BEGIN
    UPDATE jobs SET status = w->>'status', updated_at = (w->>'at')::bigint, output_json = w->>'output_json',
        error_json = w->>'error_json', notes_json = coalesce(nullif(w->>'notes_json', ''), notes_json)
        WHERE id = job AND status IN ('queued', 'running') AND status != w->>'status'
        RETURNING parent_id IS NULL INTO is_root;
    IF NOT FOUND THEN RETURN NULL; END IF;
    IF is_root AND w->>'status' NOT IN ('queued', 'running') THEN
        DELETE FROM leases WHERE job_id = job AND NOT is_alive(owner);
    END IF;
    RETURN add_event(job, w);
END $$;

CREATE FUNCTION replace_job(w jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    job jobs := jsonb_populate_record(NULL::jobs, w->'new');
BEGIN
    UPDATE jobs SET (root_id, parent_id, pattern_id, key, status, input_json, spec_json, session_id, kind, created_at,
            updated_at, output_json, error_json, notes_json, retired)
        = (job.root_id, job.parent_id, job.pattern_id, job.key, job.status, job.input_json, job.spec_json,
            job.session_id, job.kind, job.created_at, job.updated_at, job.output_json, job.error_json, job.notes_json,
            job.retired)
        WHERE id = job.id AND to_jsonb(jobs) - 'n' = w->'old';
    IF NOT FOUND THEN RETURN 'false'; END IF;
    IF job.parent_id IS NULL AND job.status NOT IN ('queued', 'running') THEN
        DELETE FROM leases WHERE job_id = job.id AND NOT is_alive(owner);
    END IF;
    RETURN 'true';
END $$;

CREATE FUNCTION put_call(w jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    c calls := jsonb_populate_record(NULL::calls, w);
BEGIN
    c.n := nextval('added');
    INSERT INTO calls VALUES (c.*) ON CONFLICT (id) DO UPDATE
        SET (account, root_id, job_id, key, pattern_id, step, model, status, started_at, price, cost, ended_at,
            request_id, checkpoint_json, output_json, failure_json)
        = (c.account, c.root_id, c.job_id, c.key, c.pattern_id, c.step, c.model, c.status, c.started_at, c.price,
            c.cost, c.ended_at, c.request_id, c.checkpoint_json, c.output_json, c.failure_json);
END $$;

CREATE FUNCTION settle(w jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    expected calls := jsonb_populate_record(NULL::calls, w->'old');
    stored calls;
BEGIN
    SELECT * INTO stored FROM calls WHERE id = expected.id FOR UPDATE;
    expected.n := stored.n;
    IF stored IS DISTINCT FROM expected THEN RETURN 'false'; END IF;
    PERFORM put_call(w->'new');
    RETURN 'true';
END $$;

CREATE FUNCTION reply(w jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    q questions := jsonb_populate_record(NULL::questions, w->'question');
BEGIN
    IF w->>'expected' IS NULL THEN
        q.n := nextval('added');
        INSERT INTO questions VALUES (q.*) ON CONFLICT DO NOTHING;
    ELSE
        UPDATE questions SET (state, data_json, answer_json, rejection_json)
            = (q.state, q.data_json, q.answer_json, q.rejection_json)
            WHERE root_id = q.root_id AND id = q.id AND state = w->>'expected';
    END IF;
    RETURN CASE WHEN FOUND THEN coalesce(emit(w->'event'), '0') END;
END $$;

CREATE FUNCTION release_lease(w jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    root plain := w->>'root_id';
    parked_at bigint := w->>'parked_at';
    is_parked boolean;
BEGIN
    IF is_unfinished(root) THEN
        UPDATE leases SET owner = NULL, claims = 0, parked = coalesce(pokes = parked_at, false),
            wake_at = CASE WHEN pokes = parked_at THEN (w->>'wake_at')::bigint END
            WHERE job_id = root RETURNING parked INTO is_parked;
    ELSE
        DELETE FROM leases WHERE job_id = root;
    END IF;
    RETURN to_jsonb(coalesce(is_parked, false));
END $$;

CREATE FUNCTION claim(me bigint, root plain, given bigint) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    lease jsonb;
BEGIN
    UPDATE leases SET owner = me, token = coalesce(given, token + 1), claims = claims + 1, parked = false, wake_at = NULL
        WHERE job_id = root AND CASE WHEN given IS NULL THEN NOT is_alive(owner) ELSE given > token END
        RETURNING jsonb_build_array(job_id, token, claims, pokes) INTO lease;
    RETURN lease;
END $$;

CREATE FUNCTION erase(root plain) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    tree plain[] := ARRAY(SELECT id FROM jobs WHERE root_id = root);
BEGIN
    DELETE FROM jobs WHERE root_id = root;
    DELETE FROM leases WHERE job_id = root;
    DELETE FROM calls WHERE root_id = root;
    DELETE FROM questions WHERE root_id = root;
    DELETE FROM events WHERE job_id = ANY (tree);
    DELETE FROM entries WHERE job_id = ANY (tree);
    DELETE FROM joins WHERE job_id = ANY (tree) OR waiter_id = ANY (tree);
    DELETE FROM assets WHERE context_id = ANY (tree);
    DELETE FROM transcripts WHERE run_id = ANY (tree);
END $$;

-- Takes a place under every limit or under none. Gives NULL if it did, or else the seconds worth waiting.
CREATE FUNCTION take_places(me bigint, w jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := clock_timestamp();
    limited plain;
    bound jsonb;
    free_at timestamptz;
BEGIN
    FOR limited, bound IN SELECT * FROM jsonb_each(w->'rates') LOOP
        DELETE FROM call_starts WHERE name = limited AND counts_until <= moment;
        SELECT counts_until INTO free_at FROM call_starts WHERE name = limited
            ORDER BY counts_until DESC OFFSET (bound->'calls')::bigint - 1 LIMIT 1;
        IF FOUND THEN RETURN to_jsonb(extract(epoch FROM free_at - moment)); END IF;
    END LOOP;
    FOR limited, bound IN SELECT * FROM jsonb_each(w->'concurrency') LOOP
        CONTINUE WHEN (SELECT count(*) FROM places WHERE name = limited) < bound::bigint;
        DELETE FROM places WHERE name = limited AND NOT is_alive(owner);
        -- A place that is given back is announced. The wait is for an owner's death, which is not.
        IF (SELECT count(*) FROM places WHERE name = limited) >= bound::bigint THEN RETURN '0.5'; END IF;
    END LOOP;
    INSERT INTO places SELECT key, (w->>'call')::uuid, me FROM jsonb_each(w->'concurrency');
    INSERT INTO call_starts SELECT key, moment + make_interval(secs => (value->'seconds')::double precision)
        FROM jsonb_each(w->'rates');
    RETURN NULL;
END $$;

CREATE FUNCTION apply_write(me bigint, w jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    root plain := w->>'root_id';
BEGIN
    CASE w->>'write'
    WHEN 'Emit' THEN RETURN emit(w);
    WHEN 'Move' THEN RETURN move_job(w);
    WHEN 'Admit' THEN RETURN admit(me, w);
    WHEN 'Entry' THEN
        INSERT INTO entries VALUES (w->>'job_id', w->>'call', w->>'data_json')
            ON CONFLICT (job_id, call) DO UPDATE SET data_json = excluded.data_json;
    WHEN 'Call' THEN PERFORM put_call(w);
    WHEN 'Intent' THEN
        IF NOT is_unfinished(w->'call'->>'job_id') THEN RETURN 'false'; END IF;
        PERFORM put_call(w->'call');
        RETURN 'true';
    WHEN 'Settle' THEN RETURN settle(w);
    WHEN 'Replace' THEN RETURN replace_job(w);
    WHEN 'Reply' THEN RETURN reply(w);
    WHEN 'Release' THEN RETURN release_lease(w);
    WHEN 'Retire' THEN UPDATE jobs SET retired = true WHERE key = w->>'key' AND NOT retired;
    WHEN 'Poke' THEN UPDATE leases SET pokes = pokes + 1, parked = false, wake_at = NULL WHERE job_id = root;
    WHEN 'Progress' THEN UPDATE leases SET claims = 0 WHERE job_id = root AND claims > 0;
    WHEN 'Join' THEN INSERT INTO joins VALUES (w->>'job_id', w->>'waiter_id') ON CONFLICT DO NOTHING;
    WHEN 'Claim' THEN RETURN claim(me, root, (w->>'token')::bigint);
    WHEN 'Erase' THEN PERFORM erase(root);
    WHEN 'TakePlaces' THEN RETURN take_places(me, w);
    WHEN 'LeavePlaces' THEN
        DELETE FROM places WHERE call = (w->>'call')::uuid;
        IF FOUND THEN PERFORM pg_notify(current_schema(), 'places'); END IF;
    END CASE;
    RETURN NULL;
END $$;

-- Gives each batch's results, or null for a batch whose lease is lost. Gives NULL if the results are long.
CREATE FUNCTION apply_batches(me bigint, my_serial bigint, batches jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    names plain[] := ARRAY(SELECT jsonb_path_query(batches, '$[*].names[*]') #>> '{}');
    job_ids plain[] := ARRAY(SELECT jsonb_path_query(batches, '$[*].job_ids[*]') #>> '{}');
    bucket integer;
    batch jsonb;
    w jsonb;
    of_batch jsonb[];
    of_all jsonb[] := '{}';
BEGIN
    PERFORM FROM owners WHERE id = me AND serial < my_serial FOR UPDATE;
    IF NOT FOUND THEN RAISE 'this transaction was given up' USING ERRCODE = 'serialization_failure'; END IF;

    -- Everyone locks in one order, before writing: keys and limits, then trees by their roots. Names share 256 locks,
    -- because the server has room for only a few thousand.
    FOR bucket IN SELECT DISTINCT hashtext(name) & 255 FROM unnest(names) AS name ORDER BY 1 LOOP
        PERFORM pg_advisory_xact_lock(hashtext(current_schema()), bucket);
    END LOOP;
    PERFORM FROM jobs WHERE id = ANY (ARRAY(SELECT root_id FROM jobs WHERE id = ANY (job_ids))) ORDER BY id FOR UPDATE;

    FOR batch IN SELECT jsonb_array_elements(batches) LOOP
        of_batch := '{}';
        IF batch->'lease' != 'null' THEN
            PERFORM FROM leases WHERE job_id = batch->'lease'->>'job_id' AND token = (batch->'lease'->'token')::bigint
                AND owner IS NOT NULL FOR SHARE;
            IF NOT FOUND THEN
                of_all := array_append(of_all, NULL);
                CONTINUE;
            END IF;
        END IF;
        FOR w IN SELECT jsonb_array_elements(batch->'writes') LOOP
            of_batch := array_append(of_batch, apply_write(me, w));
        END LOOP;
        of_all := array_append(of_all, to_jsonb(of_batch));
    END LOOP;

    UPDATE owners SET serial = my_serial, results = to_jsonb(of_all), wrote_at = now() WHERE id = me;
    IF cardinality(job_ids) > 0 THEN PERFORM pg_notify(current_schema(), me::text); END IF;
    -- The server sends a reply before it commits, and a long one would wait, with the locks, for a frozen client.
    RETURN CASE WHEN pg_column_size(of_all) < 32768 THEN to_jsonb(of_all) END;
END $$;

-- The results of a transaction, or NULL if it did not commit. After this call it no longer can.
CREATE FUNCTION receipt(me bigint, my_serial bigint) RETURNS jsonb LANGUAGE sql AS $$
    UPDATE owners SET serial = my_serial, results = CASE WHEN serial = my_serial THEN results END
        WHERE id = me RETURNING results;
$$;
