-- A batch of writes as one call.
--
-- No deadlock can form, because whoever waits for locks takes them in one order: stripes, turns,
-- jobs, each sorted. Claims and sweeps take them in any order, but never wait.

-- An advisory lock guards a conversation or a reservation, since its row may not exist yet. Names
-- share 256 of them, so that no batch can fill the server's lock table.
CREATE FUNCTION stripe(name text) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT x'6f75746c61737400'::bigint + (hashtext(name COLLATE "C") & 255)
$$;

-- The arguments are described in batches.py. A token of 0 stands for none.
CREATE FUNCTION append_events(
    writes int[], turn_ids text[], tokens bigint[], lengths bigint[], positions bigint[],
    bodies bytea[]
) RETURNS int[] LANGUAGE plpgsql AS $$
DECLARE
    conflicts int[];
BEGIN
    WITH judged AS MATERIALIZED (
        SELECT new.*, turns.number,
            CASE new.token WHEN 0 THEN lease_until <= now_ms() ELSE new.token = turns.token END
            AND new.length = coalesce(
                (SELECT max(position) + 1 FROM events WHERE turn = turns.number), 0
            ) AS acceptable
        FROM unnest(writes, turn_ids, tokens, lengths, positions, bodies)
            AS new (write, turn_id, token, length, position, body)
        LEFT JOIN turns ON turns.id = new.turn_id
    ), inserted AS (
        INSERT INTO events (turn, position, token, body)
        SELECT number, position, token, body FROM judged WHERE acceptable AND body IS NOT NULL
    )
    -- The others conflict, unless they repeat what the same lease stored earlier.
    SELECT array_agg(DISTINCT write) INTO conflicts FROM judged
    WHERE acceptable IS NOT TRUE AND (
        SELECT events.token = judged.token AND events.body = judged.body FROM events
        WHERE turn = judged.number AND events.position = judged.position
    ) IS NOT TRUE;
    RETURN conflicts;
END $$;

CREATE FUNCTION change_fits(change jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    new_turn_id text := change #>> '{new_turn,id}';
    names text[] := ARRAY(SELECT jsonb_array_elements(change -> 'reservations') ->> 'name');
    grown jsonb := '{}'; -- the lengths of logs after this change's earlier appends
    part record;
    log record;
BEGIN
    IF coalesce((SELECT version FROM conversations WHERE id = change #>> '{conversation,id}'), 0)
            <> (change #>> '{conversation,version}')::bigint - 1
        OR EXISTS (SELECT FROM turns WHERE id = new_turn_id)
        OR EXISTS (SELECT FROM reservations WHERE name = ANY(names))
        OR cardinality(names) > (SELECT count(DISTINCT name) FROM unnest(names) AS name)
        OR jsonb_array_length(change -> 'needs') > (
            SELECT count(*) FROM turns
            WHERE id = ANY(ARRAY(SELECT jsonb_array_elements_text(change -> 'needs')))
        )
    THEN
        RETURN FALSE;
    END IF;
    FOR part IN
        SELECT * FROM jsonb_to_recordset(change -> 'appends')
            AS (turn_id text, token bigint, position bigint, events jsonb)
    LOOP
        IF part.turn_id = new_turn_id THEN
            SELECT (change ->> 'lease_ms' IS NOT NULL)::int::bigint AS token,
                FALSE AS leased, 0::bigint AS length INTO log;
        ELSE
            SELECT token, lease_until > now_ms() AS leased,
                coalesce((SELECT max(position) + 1 FROM events WHERE turn = number), 0) AS length
            INTO log FROM turns WHERE id = part.turn_id;
        END IF;
        IF (CASE part.token WHEN 0 THEN log.leased ELSE part.token <> log.token END)
            OR part.position <> coalesce((grown ->> part.turn_id)::bigint, log.length)
        THEN
            RETURN FALSE;
        END IF;
        grown := grown
            || jsonb_build_object(part.turn_id, part.position + jsonb_array_length(part.events));
    END LOOP;
    RETURN TRUE;
END $$;

CREATE FUNCTION store_change(change jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    next conversations := jsonb_populate_record(NULL::conversations, change -> 'conversation');
    part record;
BEGIN
    INSERT INTO receipts (change_id, applied_at) VALUES (change ->> 'id', now_ms());

    INSERT INTO conversations
        (id, owner, version, updated_at, phase, head, named, hidden, stopping, record)
    VALUES (next.id, next.owner, next.version, next.updated_at, next.phase, next.head, next.named,
        next.hidden, next.stopping, next.record)
    ON CONFLICT (id) DO UPDATE SET
        owner = next.owner, version = next.version, updated_at = next.updated_at,
        phase = next.phase, head = next.head, named = next.named, hidden = next.hidden,
        stopping = next.stopping, record = next.record, expired = FALSE, vacant = FALSE;

    IF change ->> 'new_turn' IS NOT NULL THEN
        INSERT INTO turns (id, conversation_id, owner, agent, format, created_at, parent_id,
            status, ended_at, hidden, erase_at, fingerprint)
        SELECT id, conversation_id, owner, agent, format, created_at, parent_id,
            status, ended_at, hidden, erase_at, fingerprint
        FROM jsonb_populate_record(NULL::turns, change -> 'new_turn');
    END IF;

    INSERT INTO events (turn, position, token, body)
    SELECT (SELECT number FROM turns WHERE id = append.turn_id),
        append.position + event.place - 1, append.token, decode(event.body, 'base64')
    FROM jsonb_to_recordset(change -> 'appends')
            AS append (turn_id text, token bigint, position bigint, events jsonb),
        jsonb_array_elements_text(append.events) WITH ORDINALITY AS event (body, place);

    FOR part IN
        SELECT * FROM jsonb_to_recordset(change -> 'updates') AS (turn_id text, status text,
            parent_id text, ended_at bigint, hidden boolean, erase_at bigint)
    LOOP
        UPDATE turns SET
            status = coalesce(part.status, status),
            token = token + (part.status IS NOT NULL)::int,
            lease_until = CASE WHEN part.status IS NULL THEN lease_until ELSE 0 END,
            parent_id = coalesce(part.parent_id, parent_id),
            ended_at = coalesce(part.ended_at, ended_at),
            hidden = coalesce(part.hidden, hidden),
            erase_at = coalesce(part.erase_at, erase_at)
        WHERE id = part.turn_id;
    END LOOP;

    IF change ->> 'lease_ms' IS NOT NULL THEN
        UPDATE turns SET token = 1, lease_until = now_ms() + (change ->> 'lease_ms')::bigint
        WHERE id = change #>> '{new_turn,id}';
    END IF;

    IF change -> 'reservations' <> '[]' THEN
        INSERT INTO reservations
        SELECT * FROM jsonb_populate_recordset(NULL::reservations, change -> 'reservations');
    END IF;

    IF change -> 'jobs' <> '[]' THEN
        INSERT INTO jobs (id, turn_id, agent, created_at, tries, record)
        SELECT id, turn_id, agent, created_at, tries, record
        FROM jsonb_populate_recordset(NULL::jobs, change -> 'jobs')
        ON CONFLICT DO NOTHING;
    END IF;

    IF change ->> 'finished_job' IS NOT NULL THEN
        DELETE FROM jobs WHERE id = change ->> 'finished_job';
    END IF;

    IF next.hidden THEN
        UPDATE turns SET hidden = TRUE, erase_at = 0 WHERE conversation_id = next.id;
        IF NOT FOUND THEN
            UPDATE conversations SET vacant = TRUE WHERE id = next.id;
        END IF;
    END IF;
END $$;

-- Round n is the events up to event_ends[n] and then the changes up to change_ends[n].
CREATE PROCEDURE commit_batch(
    writes int[], turn_ids text[], tokens bigint[], lengths bigint[], positions bigint[],
    bodies bytea[], changes jsonb[], event_ends int[], change_ends int[], delivered text[],
    lock_names text[], lock_turns text[], lock_turns_of text[], lock_jobs text[],
    notices text[], INOUT conflicts int[]
) LANGUAGE plpgsql AS $$
DECLARE
    lo int;
    hi int;
    change jsonb;
BEGIN
    IF cardinality(changes) > 0 THEN
        PERFORM pg_advisory_xact_lock(key)
        FROM (SELECT DISTINCT stripe(name) AS key FROM unnest(lock_names) AS name ORDER BY 1) AS s;
        lock_turns := lock_turns
            || ARRAY(SELECT id FROM turns WHERE conversation_id = ANY(lock_turns_of));
    END IF;
    -- Every later statement sees what the previous holders of these locks committed.
    PERFORM FROM turns WHERE id = ANY(lock_turns) ORDER BY id FOR UPDATE;
    IF cardinality(lock_jobs) > 0 THEN
        PERFORM FROM jobs WHERE id = ANY(lock_jobs) ORDER BY id FOR UPDATE;
    END IF;

    conflicts := '{}';
    FOR n IN 1 .. cardinality(event_ends) LOOP
        lo := coalesce(event_ends[n - 1], 0) + 1;
        hi := event_ends[n];
        IF lo <= hi THEN
            conflicts := conflicts || append_events(writes[lo:hi], turn_ids[lo:hi], tokens[lo:hi],
                lengths[lo:hi], positions[lo:hi], bodies[lo:hi]);
        END IF;
        FOREACH change IN ARRAY changes[coalesce(change_ends[n - 1], 0) + 1 : change_ends[n]] LOOP
            CONTINUE WHEN EXISTS (SELECT FROM receipts WHERE change_id = change ->> 'id');
            IF change_fits(change) THEN
                PERFORM store_change(change);
            ELSE
                conflicts := conflicts || (change ->> 'write')::int;
            END IF;
        END LOOP;
    END LOOP;

    IF cardinality(delivered) > 0 THEN
        UPDATE turns SET fingerprint = NULL WHERE id = ANY(delivered);
    END IF;
    IF cardinality(changes) > 0 THEN
        -- A receipt goes once it is both an hour old and 10,000 from the newest.
        DELETE FROM receipts WHERE number = ANY(ARRAY(
            SELECT number FROM receipts WHERE number = ANY(ARRAY(
                SELECT number FROM receipts ORDER BY number LIMIT 2 * cardinality(changes)
            ))
            AND applied_at < now_ms() - 3600000
            AND number <= (SELECT max(number) FROM receipts) - 10000
            FOR UPDATE SKIP LOCKED
        ));
    END IF;
    COMMIT;

    -- A transaction that notifies commits under a server-wide lock. This one has nothing to sync,
    -- so replicas do not queue behind each other's disk writes.
    PERFORM pg_notify('outlast', notice) FROM unnest(notices) AS notice;
    COMMIT;
END $$;
