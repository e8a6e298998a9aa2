//! Runs short reads on as many threads as there are cores.
//!
//! A small query takes less time than waking a thread for it and waking the dispatcher after it. So a few threads
//! work through a queue, and hand their results over several at once. A read that isn't back soon gets a thread of its
//! own, so a slow or locked file holds up no other.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::oneshot;

const PATIENCE: Duration = Duration::from_millis(5);

static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
static CREW: Mutex<Crew> = Mutex::new(Crew { queue: VecDeque::new(), finished: Vec::new(), threads: 0, overdue: 0 });

type Delivery = Box<dyn FnOnce() + Send>;

struct Crew {
    queue: VecDeque<Box<dyn FnOnce() -> Delivery + Send>>,
    finished: Vec<Delivery>,
    threads: usize,
    /// While any read is overdue, no result is held back.
    overdue: usize,
}

pub async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, mut receiver) = oneshot::channel();
    {
        let mut crew = crew();
        crew.queue.push_back(Box::new(move || {
            let result = catch_unwind(AssertUnwindSafe(work));
            Box::new(move || drop(sender.send(result)))
        }));
        if crew.threads < *CORES {
            crew.add_thread();
        }
    }
    let result = match tokio::time::timeout(PATIENCE, &mut receiver).await {
        Ok(result) => result,
        Err(_) => {
            hurry();
            let result = receiver.await;
            crew().overdue -= 1;
            result
        }
    };
    result.expect("every read is delivered").unwrap_or_else(|panic| resume_unwind(panic))
}

fn hurry() {
    let mut crew = crew();
    crew.overdue += 1;
    crew.finished.drain(..).for_each(|deliver| deliver());
    if !crew.queue.is_empty() {
        crew.add_thread();
    }
}

impl Crew {
    fn add_thread(&mut self) {
        self.threads += 1;
        tokio::task::spawn_blocking(work_through_queue);
    }
}

fn work_through_queue() {
    let mut result = None;
    loop {
        let mut crew = crew();
        crew.finished.extend(result);
        let next = crew.queue.pop_front();
        crew.threads -= usize::from(next.is_none());
        let is_time = crew.queue.len() <= *CORES || crew.overdue > 0;
        let finished = if is_time { std::mem::take(&mut crew.finished) } else { Vec::new() };
        drop(crew);
        if !finished.is_empty() {
            // From here, each delivery would wake the async thread anew, and lose the core to it.
            tokio::spawn(async { finished.into_iter().for_each(|deliver| deliver()) });
        }
        let Some(read) = next else { return };
        result = Some(read());
    }
}

fn crew() -> MutexGuard<'static, Crew> {
    CREW.lock().unwrap_or_else(PoisonError::into_inner)
}
