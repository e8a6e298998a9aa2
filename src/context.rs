//! What every command starts from: the environment, the job database and the async runtime.

use std::collections::HashMap;
use std::env;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use sqlfleet_core::definitions::folded;
use sqlfleet_core::step::Destination;
use sqlfleet_core::table_name::TableName;
use sqlfleet_core::target::{Address, Environment, Exclude, Selector};
use sqlfleet_engine::output::{FileFormat, Format};
use sqlfleet_engine::{JobDatabase, Selection, Service};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::Global;
use crate::exit::Exit;
use crate::report::say;

/// Each running SQLite target takes a thread, and `--concurrency` already limits those.
const MOST_THREADS: usize = 20_000;

pub struct Context {
    environment: Environment,
    pub job_database: JobDatabase,
    pub lease: Duration,
    pub format: Option<Format>,
    pub runtime: Runtime,
    on_signal: Arc<Mutex<Vec<Response>>>,
}

/// What one signal does.
pub type Response = Box<dyn FnOnce() + Send>;

impl Context {
    pub fn new(global: Global) -> Result<Self> {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let environment = Environment {
            current_folder: env::current_dir().context("the current folder")?,
            os_user: whoami::username().unwrap_or_default(),
            postgres_user: variable("PGUSER"),
            postgres_port: variable("PGPORT").map(|port| port.parse()).transpose().context("PGPORT is not a port")?,
        };
        let job_database = match global.job_db.filter(|text| !text.is_empty()) {
            Some(text) => JobDatabase::parse(&text, &environment).context("--job-db")?,
            None => {
                let data =
                    dirs::data_local_dir().context("you have no data folder; name a job database with --job-db")?;
                JobDatabase::File(data.join("sqlfleet/jobs.db"))
            }
        };
        // The async threads mostly wait, and more of them only wake each other. SQLite has threads of its own.
        let workers = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
        let runtime = Builder::new_multi_thread()
            .worker_threads(workers)
            .max_blocking_threads(MOST_THREADS)
            .enable_all()
            .build()?;
        // With a handler, `ulimit -f` makes a write fail as on a full disk, instead of killing the process.
        runtime.block_on(async { signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw())).map(drop) })?;
        Ok(Self {
            environment,
            job_database,
            lease: global.lease,
            format: global.format,
            runtime,
            on_signal: Arc::default(),
        })
    }

    pub fn service(&self) -> Result<Service> {
        Service::open(&self.job_database, self.lease).with_context(|| self.job_database.to_string())
    }

    /// An error names a target by its place, since its text may hold a password.
    pub fn selection(&self, service: Option<&Service>, targets: &[String], excludes: &[String]) -> Result<Selection> {
        let mut saved = HashMap::new();
        if let Some(service) = service {
            if may_name_a_group(targets) { service.load_registry() } else { service.load_servers() }?;
            saved.extend(service.fleet().registry().target_groups.keys().map(|name| (folded(name), name.clone())));
        }
        let (mut selectors, mut groups) = (Vec::new(), Vec::new());
        for (at, text) in (1..).zip(targets) {
            let is_file = || Path::new(text).is_file();
            match saved.get(&folded(text)) {
                Some(_) if is_file() => bail!("{text} is both a target group and a file; write ./{text} for the file"),
                Some(group) => groups.extend((!groups.contains(group)).then(|| group.clone())),
                None if !saved.is_empty() && !text.contains(['/', ':', '*', '.', '=']) && !Path::new(text).exists() => {
                    bail!("{text} is neither a target group nor a file; `sqlfleet export` shows the groups")
                }
                None => {
                    selectors.push(Selector::parse(text, &self.environment).with_context(|| format!("target {at}"))?)
                }
            }
        }
        Ok(Selection::new(selectors, groups, self.excludes(excludes)?))
    }

    fn excludes(&self, excludes: &[String]) -> Result<Vec<Exclude>> {
        let parse = |(at, text): (_, &String)| {
            Exclude::parse(text, &self.environment).with_context(|| format!("--exclude {at}"))
        };
        (1..).zip(excludes).map(parse).collect()
    }

    /// Also returns the URL as a selector, which holds its password.
    pub fn destination(&self, url: &str, table: TableName) -> Result<(Destination, Selector)> {
        let mut selector = Selector::parse(url, &self.environment)?;
        if let Address::Folder(folder) = &mut selector.address {
            *folder = std::fs::canonicalize(&folder).with_context(|| folder.clone())?.display().to_string();
        }
        let database = selector.databases.as_name().context("name one database, without *")?.to_owned();
        let extension = database.rsplit_once('.').and_then(|(_, extension)| FileFormat::of_extension(extension));
        if extension.is_some() && matches!(selector.address, Address::Folder(_)) {
            bail!("it takes a database; write a file with -o {database}");
        }
        Ok((Destination { address: selector.address.clone(), database, table, exists: false }, selector))
    }

    /// From now on Ctrl-C, SIGTERM and SIGHUP get the next response, or end the process if there is none.
    pub fn catch_signals(&self) -> Result<()> {
        let _inside = self.runtime.enter();
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let mut hangup = (!ignores_hangups()).then(|| signal(SignalKind::hangup())).transpose()?;
        let responses = self.on_signal.clone();
        self.runtime.spawn(async move {
            loop {
                tokio::select! {
                    _ = interrupt.recv() => {}
                    _ = terminate.recv() => {}
                    // A closing terminal can send two, and the second must not cut the stopping short.
                    _ = async { hangup.as_mut()?.recv().await }, if hangup.is_some() => hangup = None,
                }
                let Some(respond) = responses.lock().unwrap_or_else(PoisonError::into_inner).pop() else {
                    crate::whole_file::discard_and_exit(Exit::Interrupted as i32);
                };
                respond();
            }
        });
        Ok(())
    }

    /// Does `work`, with a response for each signal in turn. Also returns whether one came.
    pub fn responding<T>(&self, mut responses: Vec<Response>, work: impl Future<Output = T>) -> (T, bool) {
        let swap = |new| std::mem::replace(&mut *self.on_signal.lock().unwrap_or_else(PoisonError::into_inner), new);
        let count = responses.len();
        responses.reverse();
        swap(responses);
        let value = self.runtime.block_on(work);
        (value, swap(Vec::new()).len() < count)
    }

    pub fn cancelable<T>(&self, cancel: impl FnOnce() + Send + 'static, work: impl Future<Output = T>) -> (T, bool) {
        let respond = || {
            cancel();
            say("\nStopping at the servers. A second Ctrl-C leaves at once, with the running targets unknown.");
        };
        self.responding(vec![Box::new(respond)], work)
    }
}

/// If not, the job database need not be asked.
pub fn may_name_a_group(targets: &[String]) -> bool {
    targets.iter().any(|text| !text.contains(['/', ':', '*']))
}

/// As under `nohup`, which a handler of ours would undo. The lowest bit of the mask is SIGHUP.
fn ignores_hangups() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_none_or(|mask| mask & 1 == 1)
}
