-- A write is a JSON object with a `tag`. Tags and field names belong to the schema, and `_batches.py` spells them out,
-- so that Python's classes and fields can be renamed.
CREATE OR REPLACE FUNCTION apply_write(me bigint, w jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    root plain := w->>'root_id';
BEGIN
    CASE w->>'tag'
    WHEN 'emit' THEN RETURN emit(w);
    WHEN 'move' THEN RETURN move_job(w);
    WHEN 'admit' THEN RETURN admit(me, w);
    WHEN 'entry' THEN
        INSERT INTO entries VALUES (w->>'job_id', w->>'call', w->>'data_json')
            ON CONFLICT (job_id, call) DO UPDATE SET data_json = excluded.data_json;
    WHEN 'call' THEN PERFORM put_call(w->'call');
    WHEN 'intent' THEN
        IF NOT is_unfinished(w->'call'->>'job_id') THEN RETURN 'false'; END IF;
        PERFORM put_call(w->'call');
        RETURN 'true';
    WHEN 'settle' THEN RETURN settle(w);
    WHEN 'replace' THEN RETURN replace_job(w);
    WHEN 'reply' THEN RETURN reply(w);
    WHEN 'release' THEN RETURN release_lease(w);
    WHEN 'retire' THEN UPDATE jobs SET retired = true WHERE key = w->>'key' AND NOT retired;
    WHEN 'poke' THEN UPDATE leases SET pokes = pokes + 1, parked = false, wake_at = NULL WHERE job_id = root;
    WHEN 'progress' THEN UPDATE leases SET claims = 0 WHERE job_id = root AND claims > 0;
    WHEN 'join' THEN INSERT INTO joins VALUES (w->>'job_id', w->>'waiter_id') ON CONFLICT DO NOTHING;
    WHEN 'claim' THEN RETURN claim(me, root, (w->>'token')::bigint);
    WHEN 'erase' THEN PERFORM erase(root);
    WHEN 'acquire_slots' THEN RETURN take_places(me, w);
    WHEN 'release_slots' THEN
        DELETE FROM places WHERE call = (w->>'call')::uuid;
        IF FOUND THEN PERFORM pg_notify(current_schema(), 'places'); END IF;
    END CASE;
    RETURN NULL;
END $$;
