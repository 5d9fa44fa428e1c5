-- $1 is the broker's schema, $2 its lease in milliseconds, and $3 the newest version of a schema that the node knows.
-- A setting that the server lacks is passed over.
SELECT set_config(name, value, false)
FROM (VALUES
    -- So no statement has to name the schema.
    ('search_path', quote_ident($1)),
    ('belfry.version', $3),
    -- Every level below `on` can lose a confirmed commit when a replica is promoted.
    ('synchronous_commit',
        CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END),
    ('client_min_messages', 'warning'),
    ('default_transaction_isolation', 'read committed'),
    -- The node keeps its own deadlines. These free what a frozen or vanished node holds.
    ('statement_timeout', '0'),
    ('lock_timeout', '0'),
    ('transaction_timeout', '0'),
    ('idle_session_timeout', '0'),
    ('idle_in_transaction_session_timeout', (4 * $2::bigint)::text),
    ('tcp_keepalives_idle', '10'),
    ('tcp_keepalives_interval', '5'),
    ('tcp_keepalives_count', '4'),
    -- A table that is empty now may hold millions of rows in a minute. Also, only a plain index scan
    -- marks the dead entries that it passes, so that the next one skips them.
    ('enable_seqscan', 'off'),
    ('enable_bitmapscan', 'off'),
    ('enable_sort', 'off'),
    ('plan_cache_mode', 'force_generic_plan'),
    ('jit', 'off'),
    ('max_parallel_workers_per_gather', '0'),
    ('vacuum_cost_delay', '0')
) AS wanted (name, value)
WHERE current_setting(name, true) IS NOT NULL OR name = 'belfry.version'
