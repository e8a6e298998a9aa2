//! One step's work at one server: its claims, its sessions and its share of the server's limit.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sqlfleet_core::AgentId;
use sqlfleet_core::attempt::Next;
use sqlfleet_core::effect::Effect;
use sqlfleet_core::failure::Cause;
use sqlfleet_core::gate::Gate;
use sqlfleet_core::limits::Hand;
use sqlfleet_drivers::{Contact, Driver, Session, Task, Work};
use sqlfleet_store::{Ask, Claim, Grant, Outcome, QueuedServer};

use crate::attempt::Ended;
use crate::collect::{Inbox, Parcel};
use crate::run::StepRun;

/// Claims are taken ahead only while they are used up this fast, so that history never shows a slow target as begun
/// long before it is.
const QUICK_REFILL: Duration = Duration::from_millis(50);
const MOST_AHEAD: usize = 1024;

pub struct Lane {
    pub run: Arc<StepRun>,
    server: QueuedServer,
    name: Arc<str>,
    max_connections: usize,
    driver: Arc<dyn Driver>,
    work: Arc<Work>,
    collector: Option<Inbox>,
    gate: Gate,
    ready: VecDeque<Claim>,
    running: usize,
    /// Connections that wait for their next target.
    idle_sessions: Vec<Box<dyn Session>>,
    closing: usize,
    /// How many sessions the job database last granted.
    granted: usize,
    /// What the job database holds in this lane's name.
    recorded: Hand,
    finished_since_ask: usize,
    next_due: Option<Instant>,
    /// Other work fills the server, so there is no point in asking again before this.
    paused_until: Option<Instant>,
    ahead: usize,
    last_refill: Option<Instant>,
}

impl Lane {
    pub fn new(run: Arc<StepRun>, server: QueuedServer, driver: Arc<dyn Driver>, collector: Option<Inbox>) -> Self {
        let max_connections = run.step.max_connections_at(&server.address);
        Self {
            name: server.address.name().into(),
            work: run.work[&server.address.engine()].clone(),
            gate: Gate::new(max_connections),
            run,
            server,
            max_connections,
            driver,
            collector,
            ready: VecDeque::new(),
            running: 0,
            idle_sessions: Vec::new(),
            closing: 0,
            granted: 0,
            recorded: Hand { held: 0, wanted: 0 },
            finished_since_ask: 0,
            next_due: Some(Instant::now()),
            paused_until: None,
            ahead: 0,
            last_refill: None,
        }
    }

    /// When an unclaimed target can next be claimed.
    pub fn next_due(&self) -> Option<Instant> {
        self.next_due.filter(|_| !self.run.stop.is_cancelled())
    }

    /// The most attempts that it can have under way until it is granted more.
    pub fn in_use(&self) -> usize {
        self.running.max(self.granted.min(self.holding()))
    }

    /// The same for sessions, idle ones included.
    fn sessions(&self) -> usize {
        self.in_use().max(self.running + self.idle_sessions.len() + self.closing)
    }

    /// An idle session that its grant no longer covers. Call [`Self::closed`] once it is closed.
    pub fn surplus_session(&mut self) -> Option<Box<dyn Session>> {
        let is_over = self.running + self.idle_sessions.len() > self.granted;
        self.idle_sessions.pop_if(|_| is_over).inspect(|_| self.closing += 1)
    }

    pub fn closed(&mut self) {
        self.closing -= 1;
    }

    pub fn hand(&self, now: Instant) -> Hand {
        let has_use_for = if self.may_claim(now) { usize::MAX } else { self.holding() };
        let wanted = if self.is_paused(now) { self.in_use() } else { has_use_for.min(self.gate.room(now)) };
        Hand { held: self.in_use(), wanted }
    }

    pub fn has_outcomes(&self) -> bool {
        self.finished_since_ask > 0
    }

    pub fn is_idle(&self) -> bool {
        self.holding() == 0 && !self.has_outcomes() && self.recorded == (Hand { held: 0, wanted: 0 })
    }

    pub fn needs_exchange(&self, wanted: usize, now: Instant) -> bool {
        let is_out_of_date = self.recorded != (Hand { held: self.sessions(), wanted }) || wanted > self.in_use();
        let is_running_low = self.ahead > 0 && self.ready.len() <= self.ahead / 2 && self.may_claim(now);
        let is_finished = self.holding() == 0 && self.has_outcomes();
        !self.is_paused(now) && (is_out_of_date || is_running_low || is_finished)
    }

    pub fn ask(&mut self, wanted: usize, agent_is_crowded: bool, now: Instant) -> Ask {
        let is_quick = self.last_refill.is_some_and(|last| now < last + QUICK_REFILL);
        let may_claim_ahead = self.run.step.mode.may_repeat(Effect::Unknown) && !agent_is_crowded;
        let finished = std::mem::take(&mut self.finished_since_ask);
        self.ahead = if is_quick && may_claim_ahead { (self.ahead.max(finished * 4)).min(MOST_AHEAD) } else { 0 };
        self.last_refill = Some(now);
        self.recorded = Hand { held: self.sessions(), wanted };
        Ask {
            execution: self.run.execution,
            server: self.server.key,
            identity: self.server.identity.clone(),
            max_connections: self.max_connections,
            in_use: self.sessions(),
            wanted,
            holding: self.holding(),
            ahead: self.ahead,
        }
    }

    pub fn receive(&mut self, grant: Grant, now: Instant, ask_again: Instant) {
        self.granted = grant.sessions;
        self.recorded.held = self.recorded.held.max(grant.sessions);
        if !grant.held_back {
            self.recorded.wanted = grant.sessions;
        }
        // What ended during the exchange has freed a session, which is worth another.
        self.paused_until = (grant.held_back && !self.has_outcomes()).then_some(ask_again);
        self.next_due = grant.next_due.map(|wait| now + wait);
        self.ready.extend(grant.claims);
    }

    /// Gives back the claims of a step that was stopped, and fails those whose server has just refused a probe.
    pub fn settle_without_running(&mut self, now: Instant, outcomes: &mut Vec<Outcome>) {
        let (is_stopped, verdict) = (self.run.stop.is_cancelled(), self.gate.verdict(now).cloned());
        while (is_stopped || verdict.is_some())
            && let Some(claim) = self.ready.pop_front()
        {
            let refusal = verdict.clone().filter(|_| !is_stopped).map(Ended::refused);
            outcomes.push(self.conclude(claim, refusal));
        }
    }

    pub fn next_attempt(&mut self, now: Instant) -> Option<(Claim, Box<dyn Session>, Task)> {
        if self.running + self.closing >= self.granted.min(self.gate.room(now)) {
            return None;
        }
        let claim = self.ready.pop_front()?;
        self.running += 1;
        self.run.counters.started();
        let task = Task {
            work: self.work.clone(),
            server: self.name.clone(),
            database: claim.database.clone(),
            schema: None,
            id: uuid::Uuid::new_v5(&self.run.id, format!("1\0{}\0{}", self.name, claim.database).as_bytes()),
            keep_open: false,
            lease: Default::default(),
            predecessor: claim.progress.predecessor.clone(),
            stop: self.run.stop.child_token(),
        };
        Some((claim, self.idle_sessions.pop().unwrap_or_else(|| self.driver.clone().session()), task))
    }

    /// Returns no outcome where the collector has the last word.
    pub fn finish(
        &mut self,
        mut claim: Claim,
        session: Box<dyn Session>,
        mut ended: Ended,
        agent: &AgentId,
    ) -> Option<Outcome> {
        self.running -= 1;
        self.run.counters.stopped();
        self.idle_sessions.extend(session.is_open().then_some(session));
        let unopened = ended.attempt.error.as_ref().filter(|_| ended.contact == Contact::None);
        let was_crowded_out = match unopened {
            Some(failure) if failure.cause.is_server_wide() => {
                self.gate.refused(failure, self.running + self.idle_sessions.len(), Instant::now())
            }
            Some(failure) if matches!(failure.cause, Cause::Canceled | Cause::Timeout) => false,
            _ => {
                self.gate.admitted();
                false
            }
        };
        if ended.contact == Contact::Lost {
            claim.progress.predecessor = Some(agent.clone());
        }
        if let Some(collector) = &self.collector
            && let Some(rows) = ended.rows.take()
        {
            self.finished_since_ask += 1;
            self.paused_until = None;
            // The collector goes early only on an error that ends the whole run.
            let _ = collector.send(Parcel { claim, server: self.name.clone(), rows, ended });
            return None;
        }
        Some(self.conclude(claim, (!was_crowded_out).then_some(ended)))
    }

    fn conclude(&mut self, mut claim: Claim, ended: Option<Ended>) -> Outcome {
        self.finished_since_ask += 1;
        self.paused_until = None;
        let next = ended.map_or(Next::Return, |Ended { attempt, took, rows, .. }| {
            self.run.keep(&self.name, &claim.database, rows);
            claim.progress.conclude(&self.run.step, attempt, took, fastrand::f64())
        });
        if let Next::Done(last) = &next {
            self.run.counters.done(last.error.is_none());
        }
        Outcome { step: self.run.key, claim, next }
    }

    fn holding(&self) -> usize {
        self.running + self.ready.len()
    }

    fn may_claim(&self, now: Instant) -> bool {
        self.next_due().is_some_and(|due| due <= now)
    }

    fn is_paused(&self, now: Instant) -> bool {
        self.paused_until.is_some_and(|until| now < until)
    }
}
