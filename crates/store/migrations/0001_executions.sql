-- Written once for SQLite and PostgreSQL. Times are microseconds since 1970, in UTC.
-- {clustered} stores a table in the order of its key, where the engine can. {bytewise} sorts text by its bytes.

-- Each value is JSON.
create table settings (
    name text primary key,
    value text not null
) {clustered};

-- One row. Every key comes from `last_key`, so none is used again after a purge.
create table counters (
    last_key bigint not null,
    -- Rises with each change to the definitions.
    revision bigint not null
);

insert into counters values (0, 0);

-- Credentials, servers and target groups. `kind` is the section of the fleet file, and `body` is JSON.
create table definitions (
    kind text not null,
    name text not null,
    id text not null,
    body text not null,
    primary key (kind, name)
);

create table jobs (
    job_key bigint primary key,
    id text not null,
    name text not null,
    folded_name text {bytewise} not null unique,
    description text not null,
    enabled bigint not null,
    version bigint not null,
    schedule text,
    -- When the schedule was saved. Intervals count from here if it has no start.
    schedule_time bigint,
    -- The first slot that has not fired. It stands still while the job is disabled.
    next_slot bigint,
    -- No slot up to this time fires again, whatever the clock or the schedule says later.
    fired_until bigint
) {clustered};

create index jobs_by_next_slot on jobs (next_slot) where enabled = 1 and next_slot is not null;

-- The steps of every version.
create table job_steps (
    job_key bigint not null,
    version bigint not null,
    step_id bigint not null,
    name text not null,
    mode text not null,
    -- The start of the script, for lists.
    preview text not null,
    definition text not null,
    script_key bigint not null,
    primary key (job_key, version, step_id)
);

-- Apart, because a script can be 64 MiB. One belongs to a job, whose versions share it, or to one ad hoc execution.
create table scripts (
    script_key bigint primary key,
    sealed text,
    script text not null
);

create table agents (
    id text primary key,
    lease_until bigint not null
) {clustered};

-- The sessions that one step, on one agent, holds and wants at one server.
create table permits (
    server_identity text not null,
    agent text not null,
    server_key bigint not null,
    held bigint not null,
    wanted bigint not null,
    max_connections bigint not null,
    last_turn bigint not null,
    primary key (server_identity, agent, server_key)
) {clustered};

create table executions (
    execution_key bigint primary key,
    id text {bytewise} not null unique,
    job_name text,
    lifecycle text not null,
    -- The owner, while it is active.
    agent text,
    cancel_requested bigint not null,
    started_by text not null,
    create_time bigint not null,
    start_time bigint,
    end_time bigint
) {clustered};

create index executions_by_agent on executions (agent) where agent is not null;

create table step_executions (
    step_key bigint primary key,
    execution_key bigint not null,
    step_id bigint not null,
    name text not null,
    mode text not null,
    lifecycle text not null,
    -- The start of the script, for lists.
    preview text not null,
    -- Targets by lifecycle, as JSON, once it has ended.
    tally text,
    unique (execution_key, step_id)
) {clustered};

-- Apart, because a script can be 64 MiB.
create table step_definitions (
    step_key bigint primary key,
    definition text not null,
    script text not null
);

create table step_servers (
    server_key bigint primary key,
    step_key bigint not null,
    name text not null,
    identity text not null,
    address text not null
) {clustered};

create index step_servers_by_step on step_servers (step_key);

-- Targets that have not ended. The key is the order of claiming, so no second index is needed.
create table queue (
    server_key bigint not null,
    due_time bigint not null,
    ordinal bigint not null,
    database_name text not null,
    -- Set while it is claimed: from then on its script may have begun.
    agent text,
    claim_time bigint,
    attempts bigint not null default 0,
    retries bigint not null default 0,
    spent bigint not null default 0,
    start_time bigint,
    effect text not null default 'none',
    predecessor text,
    primary key (server_key, due_time, ordinal)
) {clustered};

-- Targets that have ended. A planned target is always in exactly one of this table and the queue.
create table target_executions (
    step_key bigint not null,
    ordinal bigint not null,
    server_key bigint not null,
    -- NULL where a pattern could not be listed or matched nothing. Then `pattern` holds it, as JSON.
    database_name text,
    pattern text,
    lifecycle text not null,
    effect text not null,
    attempts bigint not null,
    start_time bigint,
    end_time bigint,
    error text,
    transcript text,
    predecessor text,
    primary key (step_key, ordinal)
) {clustered};

-- Attempts that were followed by another.
create table earlier_attempts (
    step_key bigint not null,
    ordinal bigint not null,
    attempt bigint not null,
    effect text not null,
    start_time bigint,
    end_time bigint,
    error text,
    transcript text,
    primary key (step_key, ordinal, attempt)
) {clustered};
