-- Retention and erasure. A sweep passes over whatever is locked, and stops after a second, since
-- writers may be waiting for the stripes that it holds.

CREATE PROCEDURE expire(ended_before bigint, most bigint, INOUT total bigint)
LANGUAGE plpgsql AS $$
DECLARE
    aged record;
    hid bigint;
    was_named boolean;
BEGIN
    total := 0;
    FOR aged IN
        SELECT id, version FROM conversations
        WHERE phase = 'idle' AND NOT hidden AND NOT expired AND updated_at < ended_before AND (
            SELECT coalesce(bool_or(ended_at IS NOT NULL AND ended_at < ended_before), TRUE)
            FROM turns WHERE conversation_id = conversations.id AND NOT turns.hidden
        )
        ORDER BY updated_at LIMIT most
    LOOP
        EXIT WHEN total >= most
            OR total > 0 AND clock_timestamp() > statement_timestamp() + interval '1 second';
        CONTINUE WHEN NOT pg_try_advisory_xact_lock(stripe(aged.id));
        CONTINUE WHEN aged.version
            IS DISTINCT FROM (SELECT version FROM conversations WHERE id = aged.id);
        UPDATE turns SET hidden = TRUE, erase_at = 0 WHERE id = ANY(ARRAY(
            SELECT id FROM turns
            WHERE conversation_id = aged.id AND NOT hidden AND ended_at < ended_before
            ORDER BY id || '' LIMIT most - total FOR UPDATE SKIP LOCKED
        ));
        GET DIAGNOSTICS hid = ROW_COUNT;
        UPDATE conversations SET
            expired = TRUE,
            hidden = named,
            version = version + named::int,
            vacant = named AND NOT EXISTS (SELECT FROM turns WHERE conversation_id = aged.id)
        WHERE id = aged.id
            AND NOT EXISTS (SELECT FROM turns WHERE conversation_id = aged.id AND NOT hidden)
        RETURNING named INTO was_named;
        total := total + hid + coalesce(was_named::int, 0);
    END LOOP;
    COMMIT;
END $$;

CREATE FUNCTION stop_holding(held_id text) RETURNS void LANGUAGE sql AS $$
    UPDATE turns SET held_until = 0 WHERE id = (
        SELECT id FROM turns WHERE id = held_id AND held_until > 0 FOR UPDATE SKIP LOCKED
    )
$$;

-- The caller holds the conversation's stripe.
CREATE FUNCTION erase_if_empty(empty_id text) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    last_head text;
BEGIN
    DELETE FROM conversations WHERE id = empty_id AND (hidden OR NOT named)
        AND NOT EXISTS (SELECT FROM turns WHERE conversation_id = empty_id)
    RETURNING head INTO last_head;
    IF NOT FOUND THEN
        RETURN 0;
    END IF;
    PERFORM stop_holding(last_head);
    RETURN 1;
END $$;

-- A due turn that something still needs is set aside, so that no sweep wades through such turns.
-- Erasing what needed it brings it back at once; failing that, it is looked at again in a day.
CREATE PROCEDURE erase(now_at bigint, most bigint, INOUT total bigint) LANGUAGE plpgsql AS $$
DECLARE
    vacant_id text;
    due record;
    erased bigint := 0;
    held int := 0;
    busy text[] := '{}';
BEGIN
    total := 0;
    -- One sweep at a time: of two, one could set a turn aside just as the other erases its child.
    IF NOT pg_try_advisory_xact_lock(x'6f75746c61737501'::bigint) THEN
        RETURN;
    END IF;
    FOR vacant_id IN SELECT id FROM conversations WHERE vacant LIMIT most LOOP
        CONTINUE WHEN NOT pg_try_advisory_xact_lock(stripe(vacant_id));
        total := total + erase_if_empty(vacant_id);
    END LOOP;
    WHILE erased < most AND held + cardinality(busy) < 1000 LOOP
        EXIT WHEN erased > 0 AND clock_timestamp() > statement_timestamp() + interval '1 second';
        SELECT number, id, conversation_id, parent_id INTO due FROM turns
        WHERE erase_at IS NOT NULL AND ended_at IS NOT NULL
            AND greatest(erase_at, held_until) <= now_at AND conversation_id <> ALL(busy)
            AND NOT EXISTS (SELECT FROM jobs WHERE turn_id = turns.id)
        ORDER BY greatest(erase_at, held_until), number DESC LIMIT 1 FOR UPDATE SKIP LOCKED;
        EXIT WHEN NOT FOUND;
        -- A change locks every turn that it names, so from here on this one gains no dependant.
        IF NOT pg_try_advisory_xact_lock(stripe(due.conversation_id))
            OR EXISTS (SELECT FROM jobs WHERE turn_id = due.id)
        THEN
            busy := busy || due.conversation_id;
        ELSIF EXISTS (SELECT FROM turns WHERE parent_id = due.id)
            OR EXISTS (SELECT FROM conversations WHERE head = due.id AND id <> due.conversation_id)
        THEN
            UPDATE turns SET held_until = now_at + 86400000 WHERE id = due.id;
            held := held + 1;
        ELSE
            DELETE FROM events WHERE turn = due.number;
            DELETE FROM reservations WHERE turn_id = due.id;
            DELETE FROM turns WHERE id = due.id;
            UPDATE conversations SET head = due.parent_id, version = version + 1
            WHERE id = due.conversation_id AND head = due.id;
            PERFORM stop_holding(due.parent_id);
            erased := erased + 1;
            total := total + 1 + erase_if_empty(due.conversation_id);
        END IF;
    END LOOP;
    COMMIT;
END $$;
