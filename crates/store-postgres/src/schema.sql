-- Version 1 of a broker's schema, which is the session's search_path. It is made whole or not at all.
-- Do not change it: a new schema is made by running each later version's script after it.
DO $schema$
DECLARE
    space text;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended(current_setting('search_path'), 0));
    IF NOT EXISTS (SELECT FROM pg_namespace WHERE quote_ident(nspname) = current_setting('search_path')) THEN
        EXECUTE 'CREATE SCHEMA ' || current_setting('search_path');
    ELSIF EXISTS (
        SELECT FROM pg_tables
        WHERE quote_ident(schemaname) = current_setting('search_path') AND tablename = 'version'
    ) THEN
        RETURN;
    END IF;

    CREATE TABLE version (number integer PRIMARY KEY);
    INSERT INTO version VALUES (1);

    CREATE TABLE lease (
        is_only_row boolean PRIMARY KEY DEFAULT true CHECK (is_only_row),
        token bigint NOT NULL DEFAULT 0,
        -- A number that the holder's process drew.
        holder bigint,
        node text,
        expires timestamptz NOT NULL DEFAULT '-infinity',
        has_unfinished_copy boolean NOT NULL DEFAULT false
    ) WITH (fillfactor = 10);
    INSERT INTO lease DEFAULT VALUES;

    -- The virtual hosts. Each write locks its host's row, and a renewal of the lease does not.
    CREATE TABLE hosts (
        id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        name text NOT NULL UNIQUE,
        token bigint NOT NULL,
        batch bigint NOT NULL DEFAULT 0
    ) WITH (fillfactor = 10);

    FOREACH space IN ARRAY
        ARRAY['catalog', 'messages', 'states', 'bodies', 'jobs', 'due_times', 'job_messages', 'expiring']
    LOOP
        -- A value that fits a page stays in its row, and none is compressed.
        EXECUTE format(
            'CREATE TABLE %1$I (key bytea PRIMARY KEY, value bytea NOT NULL) WITH (
                toast_tuple_target = 8160, vacuum_truncate = false, autovacuum_vacuum_cost_delay = 0);
            ALTER TABLE %1$I ALTER value SET STORAGE EXTERNAL,
                ALTER key SET STATISTICS 0, ALTER value SET STATISTICS 0', space);
    END LOOP;
    -- Counters are rewritten in every batch, and room on their page spares the index.
    ALTER TABLE catalog SET (fillfactor = 50);

    -- Fails unless `term` is the lease's token and the database has batch `written`.
    CREATE FUNCTION is_current(host integer, term bigint, written bigint) RETURNS boolean
    LANGUAGE plpgsql STABLE AS $$
    DECLARE
        last_batch bigint := (SELECT batch FROM hosts WHERE id = host AND token = term);
    BEGIN
        IF last_batch IS NULL THEN
            RAISE 'this node does not hold the lease' USING ERRCODE = 'BF001';
        ELSIF last_batch < written THEN
            RAISE 'the database has batch %, and this node has written %', last_batch, written
                USING ERRCODE = 'BF002';
        END IF;
        RETURN true;
    END $$;

    -- The first statement of every write. Of any number of copies of one batch, only one gets past it.
    CREATE FUNCTION begin_batch(host integer, term bigint, number bigint, sync boolean) RETURNS void
    LANGUAGE plpgsql AS $$
    BEGIN
        UPDATE hosts SET batch = number WHERE id = host AND token = term AND batch = number - 1;
        IF NOT FOUND THEN
            PERFORM is_current(host, term, number);
            RAISE 'batch % has been written before', number USING ERRCODE = 'BF003';
        ELSIF NOT sync THEN
            PERFORM set_config('synchronous_commit', 'off', true);
        END IF;
    END $$;

    -- A frozen node would keep its locks for as long as it is frozen.
    CREATE FUNCTION end_writers_of(target regclass) RETURNS void LANGUAGE plpgsql AS $$
    BEGIN
        PERFORM pg_terminate_backend(pid) FROM pg_locks
        WHERE relation = target AND mode = 'RowExclusiveLock' AND pid <> pg_backend_pid()
            AND database = (SELECT oid FROM pg_database WHERE datname = current_database());
    EXCEPTION WHEN insufficient_privilege THEN
        -- Another role's transaction ends by its idle_in_transaction_session_timeout.
    END $$;

    -- Gives the new token, or null if the lease is not free. A promoted replica may have missed a
    -- takeover, so a token is the time rather than a count, which would come round again.
    CREATE FUNCTION take_lease(claimant bigint, label text, seconds float8) RETURNS bigint
    LANGUAGE plpgsql SET lock_timeout = '300ms' AS $$
    DECLARE
        term bigint;
    BEGIN
        UPDATE lease SET
            token = greatest(token + 1, (extract(epoch FROM clock_timestamp()) * 1000000)::bigint),
            holder = claimant, node = label, expires = clock_timestamp() + make_interval(secs => seconds)
        WHERE expires <= clock_timestamp() OR holder = claimant
        RETURNING token INTO term;
        IF FOUND THEN
            PERFORM end_writers_of('hosts');
            UPDATE hosts SET token = term;
        END IF;
        RETURN term;
    EXCEPTION WHEN lock_not_available THEN
        PERFORM end_writers_of('lease') FROM lease WHERE expires <= clock_timestamp() OR holder = claimant;
        RETURN NULL;
    END $$;
END $schema$
