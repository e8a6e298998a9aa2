"""Sets up, runs, watches and removes jobs as Azure's users do. Prints the id of the execution that collected rows."""

import json
import sys
import time
import uuid
from collections.abc import Callable
from datetime import UTC, datetime

from azure.core.exceptions import HttpResponseError
from azure.core.pipeline.policies import HeadersPolicy
from azure.mgmt.sql import SqlManagementClient, models

SITE = json.loads(sys.argv[1])
AGENT = ("group", "home", "agent")


def connect(token: str) -> SqlManagementClient:
    bearer = HeadersPolicy({"Authorization": f"Bearer {token}"})
    return SqlManagementClient(object(), str(uuid.uuid4()), base_url=SITE["url"], authentication_policy=bearer)


client = connect(SITE["token"])


def refusal(call: Callable[..., object], *arguments: object) -> tuple[int, str]:
    try:
        call(*AGENT, *arguments)
    except HttpResponseError as error:
        return error.status_code, error.error.code
    raise AssertionError(f"{call} was not refused")


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)


def ended(job: str, execution: str) -> models.JobExecution:
    wait_until(lambda: client.job_executions.get(*AGENT, job, execution).end_time is not None)
    return client.job_executions.get(*AGENT, job, execution)


def start(job: str) -> str:
    return client.job_executions.begin_create(*AGENT, job).result().job_execution_id


def targets(job: str, execution: str) -> list[models.JobExecution]:
    return list(client.job_target_executions.list_by_job_execution(*AGENT, job, execution))


def add_step(job: str, name: str, sql: str, group: str, **more: object) -> models.JobStep:
    step = models.JobStep(target_group=group, credential=login.id, action=models.JobStepAction(value=sql), **more)
    return client.job_steps.create_or_update(*AGENT, job, name, step)


def add_group(name: str, *members: models.JobTarget) -> str:
    return client.job_target_groups.create_or_update(*AGENT, name, models.JobTargetGroup(members=list(members))).id


def database(server: str, name: str, membership: str) -> models.JobTarget:
    return models.JobTarget(membership_type=membership, type="SqlDatabase", server_name=server, database_name=name)


# The agent and its tier.
agent = models.JobAgent(location="westeurope", database_id="any", sku=models.Sku(name="JA200"))
assert client.job_agents.begin_create_or_update(*AGENT, agent).result().sku.capacity == 200
assert (
    client.job_agents.begin_update(*AGENT, models.JobAgentUpdate(sku=models.Sku(name="JA400"))).result().name == "agent"
)
assert [(agent.sku.name, agent.state) for agent in client.job_agents.list_by_server(*AGENT[:2])] == [("JA400", "Ready")]

# A private endpoint, to a server that no job uses.
server = client.job_agents.get(*AGENT).id.replace("/home/jobAgents/agent", "/unused")
endpoint = models.JobPrivateEndpoint(target_server_azure_resource_id=server)
assert client.job_private_endpoints.begin_create_or_update(*AGENT, "gate", endpoint).result().name == "gate"
assert [it.target_server_azure_resource_id for it in client.job_private_endpoints.list_by_agent(*AGENT)] == [server]

# A credential.
secret = models.JobCredential(username="fleet", password=SITE["password"])
login = client.job_credentials.create_or_update(*AGENT, "jobuser", secret)
assert [(it.username, it.password) for it in client.job_credentials.list_by_agent(*AGENT)] == [("fleet", None)]

# A pool and a whole server, each but for one database.
tenants = add_group(
    "Tenants",
    models.JobTarget(
        type="SqlElasticPool", server_name=SITE["host"], elastic_pool_name="pool1", refresh_credential=login.id
    ),
    models.JobTarget(type="SqlServer", server_name="edge"),
    database(SITE["host"], SITE["pooled"][2], "Exclude"),
    database("edge", SITE["files"][1], "Exclude"),
)
members = client.job_target_groups.get(*AGENT, "tenants").members
assert [(it.membership_type, it.server_name) for it in members] == [
    (membership, server) for membership in ("Include", "Exclude") for server in ("main", "edge")
]

# A job that deploys a table.
job = client.jobs.create_or_update(*AGENT, "deploy it", models.Job(description="Adds a table"))
assert (job.version, job.schedule.type, job.schedule.enabled) == (0, "Once", False)
assert (job.schedule.start_time.year, job.schedule.end_time.year) == (1, 9999)
assert refusal(client.job_executions.begin_create, "deploy it") == (400, "ElasticJobsOperationFailed")
fill = add_step("deploy it", "fill", "insert into marks select n from visits on conflict do nothing", tenants)
assert (fill.step_id, fill.execution_options.retry_attempts, fill.execution_options.timeout_seconds) == (1, 10, 43200)
fill.action.value = "insert into marks select n from visits where true on conflict do nothing"
client.job_steps.create_or_update(*AGENT, "deploy it", "fill", fill)
add_step("deploy it", "make", "create table if not exists visits as select 7 as n", tenants, step_id=1)
assert [it.name for it in client.job_steps.list_by_job(*AGENT, "deploy it")] == ["make", "fill"]
assert [it.name for it in client.job_versions.list_by_job(*AGENT, "deploy it")] == ["1", "2", "3"]
assert [it.name for it in client.job_steps.list_by_version(*AGENT, "deploy it", 2)] == ["fill"]
assert "true" not in client.job_steps.get_by_version(*AGENT, "deploy it", 1, "fill").action.value

deployed = start("deploy it")
execution = ended("deploy it", deployed)
assert (execution.lifecycle, execution.job_version) == ("Succeeded", 3), targets("deploy it", deployed)
steps = list(client.job_step_executions.list_by_job_execution(*AGENT, "deploy it", deployed))
assert [(it.step_id, it.step_name) for it in steps] == [(1, "make"), (2, "fill")]
assert execution.create_time <= steps[0].start_time <= steps[0].end_time <= steps[1].start_time <= execution.end_time
assert client.job_step_executions.get(*AGENT, "deploy it", deployed, "FILL") == steps[1]
filled = list(client.job_target_executions.list_by_step(*AGENT, "deploy it", deployed, "fill"))
assert sorted(it.target.database_name for it in filled) == sorted(SITE["pooled"][:2] + SITE["files"][:1])
assert targets("deploy it", deployed)[3:] == filled
assert client.job_target_executions.get(*AGENT, "deploy it", deployed, "fill", filled[1].name) == filled[1]

# A job that collects, started twice under one id.
client.jobs.create_or_update(*AGENT, "collect", models.Job())
output = models.JobStepOutput(
    server_name=SITE["host"], database_name=SITE["reports"], schema_name="dbo", table_name="seen", credential=login.id
)
add_step("collect", "read", "select n from visits", tenants, output=output)
collected = str(uuid.uuid4())
for _ in range(2):
    assert client.job_executions.begin_create_or_update(*AGENT, "collect", collected).result().name == collected
    assert ended("collect", collected).lifecycle == "Succeeded", targets("collect", collected)

# Any error is retried.
one = add_group("one", database("main", SITE["pooled"][0], "Include"))
client.jobs.create_or_update(*AGENT, "odd", models.Job())
add_step("odd", "only", "select absent", one, execution_options=models.JobStepExecutionOptions(retry_attempts=1))
failed = start("odd")
assert ended("odd", failed).provisioning_state == "Failed"
assert [(it.current_attempts, "absent" in it.last_message) for it in targets("odd", failed)] == [(2, True)]

# A schedule whose start has passed fires at once. That run is canceled.
add_step("odd", "only", "select pg_sleep(100)", one)
schedule = models.JobSchedule(type="Recurring", interval="P1W", enabled=True, start_time=execution.create_time)
assert client.jobs.create_or_update(*AGENT, "odd", models.Job(schedule=schedule)).schedule.interval == "P1W"
wait_until(lambda: any(client.job_executions.list_by_agent(*AGENT, is_active=True)))
[running] = client.job_executions.list_by_job(*AGENT, "odd", is_active=True)
wait_until(lambda: [it.lifecycle for it in targets("odd", running.name)] == ["InProgress"])
assert refusal(client.jobs.delete, "odd") == (400, "ElasticJobsOperationFailed")
client.job_executions.cancel(*AGENT, "odd", running.name)
assert ended("odd", running.name).lifecycle == "Canceled"
latest = client.job_executions.list_by_agent(*AGENT, create_time_max=datetime.max.replace(tzinfo=UTC), skip=1, top=2)
assert [it.name for it in latest] == [failed, collected]

# The SDK follows the pages of a list, here while it empties it.
for number in range(101):
    add_group(f"spare {number} & co")
assert refusal(client.job_target_groups.delete, "tenants") == (400, "ElasticJobsOperationFailed")
assert refusal(connect(SITE["reader_token"]).jobs.delete, "odd") == (403, "AuthorizationFailed")
client.job_steps.delete(*AGENT, "deploy it", "make")
assert client.jobs.get(*AGENT, "deploy it").version == 4
for kind in (client.jobs, client.job_target_groups, client.job_credentials):
    for resource in kind.list_by_agent(*AGENT):
        kind.delete(*AGENT, resource.name)
client.job_private_endpoints.begin_delete(*AGENT, "gate").result()
assert refusal(client.jobs.get, "odd") == (404, "ResourceNotFound")
assert not list(client.job_executions.list_by_agent(*AGENT))
print(collected)
