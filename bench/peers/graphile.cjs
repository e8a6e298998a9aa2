// graphile.cjs URL COUNT: adds jobs that do nothing, and prints how long graphile-worker takes to drain them.

const { Logger, makeWorkerUtils, runOnce } = require("graphile-worker");

const [connectionString, count] = process.argv.slice(2);
const logger = new Logger(() => () => {});

async function fill() {
  const utils = await makeWorkerUtils({ connectionString, logger });
  await utils.withPgClient(async (client) => {
    await client.query("truncate graphile_worker._private_jobs");
    const job = "('nothing', '{}', null, null, null, null, null, null)::graphile_worker.job_spec";
    const jobs = `array(select ${job} from generate_series(1, $1::int))`;
    await client.query(`select count(*) from graphile_worker.add_jobs(${jobs})`, [count]);
    await client.query("vacuum analyze graphile_worker._private_jobs");
  });
  await utils.release();
}

async function drain() {
  const batching = { localQueue: { size: 500 }, completeJobBatchDelay: 0, failJobBatchDelay: 0 };
  const preset = { worker: { connectionString, concurrentJobs: 24, maxPoolSize: 25, ...batching } };
  let ran = 0;
  const nothing = () => {
    ran += 1;
  };
  const started = performance.now();
  await runOnce({ preset, logger, taskList: { nothing } });
  console.log(JSON.stringify({ ran, seconds: (performance.now() - started) / 1000 }));
}

fill().then(drain);
