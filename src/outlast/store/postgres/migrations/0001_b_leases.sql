-- Leases on turns and holds on jobs.
--
-- Procedures COMMIT before they return. A plain statement would keep its locks until its result
-- had been sent, which a frozen client can put off for ever.

CREATE FUNCTION now_ms() RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT (extract(epoch FROM statement_timestamp()) * 1000)::bigint
$$;

CREATE PROCEDURE claim_turns(agents text[], most bigint, lease_ms bigint, INOUT claimed json)
LANGUAGE plpgsql AS $$
BEGIN
    WITH free AS MATERIALIZED (
        SELECT id FROM turns
        WHERE status = 'in_progress' AND lease_until <= now_ms() AND agent = ANY(agents)
        ORDER BY id LIMIT most FOR UPDATE SKIP LOCKED
    ), taken AS (
        UPDATE turns SET token = token + 1, lease_until = now_ms() + lease_ms
        WHERE id = ANY(ARRAY(SELECT id FROM free)) RETURNING id, token
    )
    SELECT coalesce(json_agg(json_build_array(id, token) ORDER BY id), '[]')
    INTO claimed FROM taken;
    COMMIT;
END $$;

CREATE PROCEDURE renew_leases(ids text[], tokens bigint[], lease_ms bigint, INOUT renewed json)
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM turns WHERE id = ANY(ids) ORDER BY id FOR UPDATE;
    WITH extended AS (
        UPDATE turns SET lease_until = now_ms() + lease_ms
        FROM unnest(ids, tokens) AS lease (id, token)
        WHERE turns.id = lease.id AND turns.token = lease.token
        RETURNING turns.id,
            (SELECT stopping FROM conversations WHERE id = turns.conversation_id) AS stopping
    )
    SELECT coalesce(json_object_agg(id, stopping), '{}') INTO renewed FROM extended;
    COMMIT;
END $$;

-- Answers with the conversations of the turns that are now free.
CREATE PROCEDURE release_leases(ids text[], tokens bigint[], INOUT freed json)
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM turns WHERE id = ANY(ids) ORDER BY id FOR UPDATE;
    WITH ended AS (
        UPDATE turns SET token = turns.token + 1, lease_until = 0
        FROM unnest(ids, tokens) AS lease (id, token)
        WHERE turns.id = lease.id AND turns.token = lease.token
        RETURNING conversation_id
    )
    SELECT coalesce(json_agg(conversation_id), '[]') INTO freed FROM ended;
    COMMIT;
END $$;

CREATE PROCEDURE claim_jobs(agents text[], most bigint, lease_ms bigint, INOUT claimed json)
LANGUAGE plpgsql AS $$
BEGIN
    WITH due AS MATERIALIZED (
        SELECT id FROM jobs WHERE due_at <= now_ms() AND agent = ANY(agents)
        ORDER BY created_at, id LIMIT most FOR UPDATE SKIP LOCKED
    ), taken AS (
        UPDATE jobs SET tries = tries + 1, due_at = now_ms() + lease_ms
        WHERE id = ANY(ARRAY(SELECT id FROM due)) RETURNING record, tries
    )
    SELECT coalesce(json_agg(json_build_array(record, tries)), '[]') INTO claimed FROM taken;
    COMMIT;
END $$;
