-- Written once for SQLite and PostgreSQL. Times are microseconds since 1970, in UTC.
-- {clustered} stores a table in the order of its key, where the engine can. {bytewise} sorts text by its bytes.
-- {time} is a time as the views show it. {roomy} leaves room to update each row in its page, which spares the index.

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

create table saved_jobs (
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
    fired_until bigint,
    -- When it was last enabled again. It is not overdue for the time before.
    enable_time bigint,
    -- Its steps are being changed one by one, so its schedule waits until then for more.
    settle_time bigint,
    workspace text not null default 'default',
    class text not null default 'background',
    -- The last slot that the capacity rejected, and when the capacity is next asked about it.
    rejected_slot bigint,
    held_until bigint,
    -- Its window, flow and the like, as JSON, if it has any; and from those, the name of the job that starts it.
    options text,
    after_job text
) {clustered};

create index saved_jobs_by_after_job on saved_jobs (after_job) where after_job is not null;

create index saved_jobs_by_next_slot on saved_jobs (next_slot) where enabled = 1 and next_slot is not null;

create index saved_jobs_by_name on saved_jobs (name);

-- How each job's executions have ended, whatever is pruned. Apart, so that a narrow row takes the updates.
create table job_counts (
    job_key bigint primary key,
    successful bigint not null,
    failed bigint not null,
    timed_out bigint not null,
    -- Of the last two that were counted.
    last_succeeded bigint not null,
    previous_succeeded bigint not null
) {clustered};

-- The targets that a catch-up job's script has reached. Pruning leaves these. `script` is a hash.
create table reached_targets (
    job_key bigint not null,
    script text not null,
    server_name text not null,
    database_name text not null,
    identity text not null,
    -- Otherwise the script failed there, and some of it may have stayed.
    is_done bigint not null,
    -- NULL for what a user has marked.
    step_key bigint,
    primary key (job_key, script, server_name, database_name, identity)
) {clustered};

-- Why an agent last found that a server's health keeps work waiting. It is only for showing.
create table health_holds (
    identity text primary key,
    message text not null,
    stale_time bigint not null
);

-- The messages of alerts. `event` is JSON, and `state` is pending, sent or failed.
create table outbox (
    message_key bigint primary key,
    id text not null unique,
    alert text not null,
    subject text not null,
    event text not null,
    event_time bigint not null,
    -- Set if its subject has had too many messages. Until then, later events take the place of this one.
    held_until bigint,
    suppressed bigint not null default 0,
    state text not null default 'pending',
    attempts bigint not null default 0,
    -- The end of a back-off, or of a sender's claim.
    due_time bigint not null default 0,
    error text
);

create index outbox_by_subject on outbox (alert, subject, message_key);
create index outbox_pending on outbox (alert, message_key) where state = 'pending';

-- What an alert last saw of overdue jobs or of a capacity, as JSON.
create table alert_marks (
    alert text not null,
    subject text not null,
    mark text not null,
    primary key (alert, subject)
);

-- Schedules and the members of target groups as the views show them. Nothing else reads these two.
create table shown_schedules (
    job_name text primary key,
    interval_type text not null,
    interval_count bigint,
    start_time bigint,
    end_time bigint not null
) {clustered};

create table shown_members (
    group_name text not null,
    ordinal bigint not null,
    id text not null,
    membership_type text not null,
    target_type text not null,
    refresh_credential_name text,
    server_name text not null,
    database_name text,
    pool_name text,
    primary key (group_name, ordinal)
) {clustered};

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

create table tokens (
    hash text primary key,
    name text not null,
    folded_name text not null,
    role text not null,
    workspaces text not null,
    create_time bigint not null,
    expire_time bigint,
    revoke_time bigint
) {clustered};

create table audit (
    audit_key bigint primary key,
    audit_time bigint not null,
    who text not null,
    action text not null,
    request text not null,
    outcome text
);

-- The last write of each connection to PostgreSQL, which tells it whether a commit whose answer was lost went through.
create table last_writes (
    writer text primary key,
    sequence bigint not null,
    write_time bigint not null
);

create table agents (
    id text primary key,
    lease_until bigint not null,
    started_by text not null,
    start_time bigint not null,
    -- Set for a resident agent.
    concurrency bigint
) {clustered};

-- The sessions that one agent holds and wants under one limit: a server's, or a step's `max_parallelism`.
create table permits (
    identity text not null,
    agent text not null,
    holder bigint not null,
    held bigint not null,
    wanted bigint not null,
    most bigint not null,
    interactive bigint not null,
    last_turn bigint not null,
    -- Its agent is dead, and the sessions count until another has ended them at the server.
    orphaned bigint not null default 0,
    primary key (identity, agent, holder)
) {clustered};

create table executions (
    execution_key bigint primary key,
    id text {bytewise} not null unique,
    job_key bigint,
    job_version bigint,
    slot bigint,
    lifecycle text not null,
    started_by text not null,
    workspace text not null default 'default',
    class text not null default 'background',
    -- When the capacity let it start, if it had to wait; and when it was last retried.
    delayed_until bigint,
    retry_time bigint,
    paused_by text,
    create_time bigint not null,
    start_time bigint,
    end_time bigint
) {clustered};

create index executions_by_job on executions (job_key, execution_key) where job_key is not null;
create unique index executions_by_slot on executions (job_key, slot) where slot is not null;
create index executions_that_failed on executions (execution_key) where lifecycle in ('Failed', 'TimedOut');
create index executions_by_end on executions (end_time);
create index executions_by_job_and_end on executions (job_key, end_time) where job_key is not null;
create index executions_by_creation on executions (({time create_time}));
create index executions_by_create_time on executions (create_time);

-- Executions that are gone from `executions`, and whose other rows are still to be swept.
create table purged_executions (
    execution_key bigint primary key
) {clustered};

-- The steps that an execution has come to.
create table step_executions (
    step_key bigint primary key,
    execution_key bigint not null,
    step_id bigint not null,
    name text not null,
    mode text not null,
    lifecycle text not null,
    -- The script's path or its start, for lists.
    preview text not null,
    script_key bigint not null,
    create_time bigint not null,
    start_time bigint,
    end_time bigint,
    -- Targets by lifecycle, as JSON, once it has ended.
    tally text,
    -- What its listing warned of, as JSON.
    warnings text,
    -- If targets come to it one by one from the step before, the first step of that flow. Their keys are consecutive.
    flow_key bigint,
    -- How many targets a catch-up job left out of its plan, as they have had the script.
    up_to_date bigint not null default 0,
    unique (execution_key, step_id)
) {clustered};

create index step_executions_by_creation on step_executions (({time create_time}));
create index step_executions_by_create_time on step_executions (create_time);

-- The options that a step runs with, once it has a plan.
create table step_definitions (
    step_key bigint primary key,
    definition text not null
);

-- Each active execution has a row for the step that it is at, or for each step of its flow that has not ended.
create table open_steps (
    step_key bigint primary key,
    execution_key bigint not null,
    job_key bigint,
    -- The process of an ad hoc run. Any agent may work on the step of a job.
    owner text,
    canceled bigint not null default 0,
    -- A new key whenever agents should look at it again.
    changed bigint not null default 0,
    -- When its servers are next to be listed, by whom, and how often they have been.
    list_time bigint,
    lister text,
    listings bigint not null default 0,
    -- Why a chained execution may not begin. It is asked again at `list_time`.
    unadmitted text,
    -- Its waves, as JSON, and the targets that they have lost since it was opened.
    course text,
    failed bigint not null default 0,
    skipped bigint not null default 0
) {clustered};

create index open_steps_by_execution on open_steps (execution_key);
create index open_steps_by_change on open_steps (changed);
create index open_steps_by_job on open_steps (job_key) where job_key is not null;
create index open_steps_to_list on open_steps (list_time) where list_time is not null and lister is null;

-- What a target group stood for, as JSON, kept for the execution's later steps. Each listing adds a row.
create table expansions (
    execution_key bigint not null,
    group_name text not null,
    expansion_key bigint not null,
    members text not null,
    primary key (execution_key, group_name, expansion_key)
);

create table step_servers (
    step_key bigint not null,
    server_key bigint not null,
    name text not null,
    -- Both are NULL for what could not be listed.
    identity text,
    place text,
    primary key (step_key, server_key)
) {clustered};

create index step_servers_by_name on step_servers (name, step_key);

-- Targets that have not ended. The key is the order of claiming, so no second index is needed.
create table queue (
    step_key bigint not null,
    server_key bigint not null,
    -- At the end of time while it waits for its wave.
    due_time bigint not null,
    ordinal bigint not null,
    database_name text not null,
    -- Set while it is claimed: from then on its script may have begun.
    agent text,
    claim_time bigint,
    -- Its script has succeeded, and its rows are on their way to the output.
    publishing bigint not null default 0,
    attempts bigint not null default 0,
    retries bigint not null default 0,
    spent bigint not null default 0,
    start_time bigint,
    effect text not null default 'none',
    predecessor text,
    -- Of a backfill.
    rounds bigint not null default 0,
    rows_done bigint not null default 0,
    primary key (step_key, server_key, due_time, ordinal)
) {clustered} {roomy};

-- Targets that have ended. A planned target is always in exactly one of this table and the queue.
create table target_executions (
    step_key bigint not null,
    ordinal bigint not null,
    server_key bigint not null,
    -- NULL for what could not be listed or matched nothing. Then `unlisted` says what that was, as JSON.
    database_name text,
    unlisted text,
    lifecycle text not null,
    effect text not null,
    attempts bigint not null,
    start_time bigint,
    end_time bigint,
    error text,
    transcript text,
    predecessor text,
    rows_done bigint not null default 0,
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

-- A deleted capacity or workspace has no `definition`, and keeps its row, so that deleting it forgives nothing.
create table capacities (
    capacity_key bigint primary key,
    name text not null,
    folded_name text {bytewise} not null unique,
    definition text,
    -- Its ledger, as JSON, once it has one.
    account text
);

create table workspaces (
    workspace_key bigint primary key,
    name text not null,
    folded_name text {bytewise} not null unique,
    definition text,
    capacity_key bigint not null,
    -- Its charges of the last 24 hours, as JSON.
    used text
);

insert into capacities (capacity_key, name, folded_name, definition) values (0, 'default', 'default', '{object}');
insert into workspaces (workspace_key, name, folded_name, definition, capacity_key)
values (0, 'default', 'default', '{object "capacity":"default"}', 0);

-- What an execution used in one timepoint, in millionths of a CU-second. It outlives a purge of the execution.
create table charges (
    capacity_key bigint not null,
    timepoint bigint not null,
    execution_key bigint not null,
    smoothing text not null,
    cost bigint not null,
    -- The cost and what it took over from the execution's earlier charges, and over how many timepoints that is smoothed.
    spread bigint not null,
    timepoints bigint not null,
    -- Where the smoothing ends: early, if a later charge took the rest over or it was forgiven.
    until bigint not null,
    execution_id text not null,
    job text,
    started_by text not null,
    workspace text not null,
    primary key (capacity_key, timepoint, execution_key, smoothing)
) {clustered};

-- Closed timepoints in a row that had the same usage and stage, as JSON. `until` is the timepoint after them.
create table capacity_stretches (
    capacity_key bigint not null,
    until bigint not null,
    stage text not null,
    stretch text not null,
    primary key (capacity_key, until)
) {clustered};

create table capacity_events (
    capacity_key bigint not null,
    event_key bigint not null,
    event text not null,
    primary key (capacity_key, event_key)
) {clustered};

create table rejections (
    rejection_key bigint primary key,
    capacity_key bigint not null,
    reject_time bigint not null,
    rejection text not null
);

create index rejections_by_time on rejections (capacity_key, reject_time);
