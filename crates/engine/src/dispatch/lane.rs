//! One step's work at one place: its claims, and its share of the server's sessions.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sqlfleet_core::attempt::Next;
use sqlfleet_core::effect::Effect;
use sqlfleet_core::failure::{Cause, Failure};
use sqlfleet_core::gate::Gate;
use sqlfleet_core::limits::Hand;
use sqlfleet_core::target::Place;
use sqlfleet_drivers::{Contact, Driver, Meter, Task, Work};
use sqlfleet_store::{Claim, Exchange, LaneAsk, LaneGrant, Outcome, Permit, QueuedServer};

use crate::Fleet;
use crate::attempt::Ended;
use crate::collect::{Inbox, Parcel};
use crate::expand::{Spared, check_has_not_moved};
use crate::run::StepRun;

/// Claims are taken ahead only while they are used up this fast, so that history never shows a slow target as begun
/// long before it is.
const QUICK_REFILL: Duration = Duration::from_millis(50);
const MOST_AHEAD: usize = 1024;

pub struct Lane {
    pub id: i64,
    pub run: Arc<StepRun>,
    pub server: QueuedServer,
    name: Arc<str>,
    /// Without a password or a script that it can run, every target fails at once.
    pub means: Result<(Arc<dyn Driver>, Arc<Work>), Failure>,
    pub collector: Option<Inbox>,
    spared: Spared,
    gate: Gate,
    max_connections: usize,
    meter: Meter,
    ready: VecDeque<Claim>,
    running: usize,
    /// How many attempts the job database last granted.
    slots: usize,
    /// What the job database holds in this lane's name under `max_parallelism`.
    recorded: Hand,
    /// Other lanes fill that limit, so there is no point in asking until they make room.
    pub is_paused: bool,
    finished_since_ask: usize,
    next_due: Option<Instant>,
    /// It has heard of new targets since it last asked, so the answer may be out of date.
    was_poked: bool,
    /// It takes no more claims, and gives back those that have not started.
    pub is_closed: bool,
    /// When it last got claims, since it last stood in line.
    pub served: Option<Instant>,
    ahead: usize,
    last_refill: Option<Instant>,
}

impl Lane {
    /// Blocks, as it may read a password's file and split a script.
    pub fn new(fleet: &Fleet, run: Arc<StepRun>, server: QueuedServer) -> Self {
        let place = &server.place;
        let limits = fleet.limits(&place.address, run.step.max_connections);
        Self {
            id: fleet.new_holder(),
            name: place.name.as_str().into(),
            means: means(fleet, &run, place),
            spared: Spared::at(&fleet.registry(), place),
            gate: Gate::new(limits.max_connections),
            max_connections: limits.max_connections,
            meter: run.bill.meter.weighted(limits.weight),
            run,
            server,
            collector: None,
            ready: VecDeque::new(),
            running: 0,
            slots: 0,
            recorded: Hand::default(),
            is_paused: false,
            finished_since_ask: 0,
            next_due: Some(Instant::now()),
            was_poked: false,
            is_closed: false,
            served: None,
            ahead: 0,
            last_refill: None,
        }
    }

    pub fn configure(&mut self, fleet: &Fleet) {
        self.spared = Spared::at(&fleet.registry(), &self.server.place);
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.run, &other.run) && self.server.key == other.server.key
    }

    pub fn poke(&mut self, now: Instant) {
        (self.next_due, self.was_poked) = (Some(now), true);
    }

    /// When an unclaimed target can next be claimed.
    pub fn next_due(&self) -> Option<Instant> {
        self.next_due.filter(|_| !self.is_stopped())
    }

    /// The most attempts that it can have under way until it is granted more.
    pub fn in_use(&self) -> usize {
        self.running.max(self.slots.min(self.holding()))
    }

    pub fn ready(&self) -> usize {
        self.ready.len()
    }

    pub fn holding(&self) -> usize {
        self.running + self.ready.len()
    }

    /// How many attempts it has use for.
    pub fn wanted(&self, now: Instant) -> usize {
        let has_targets_for = if self.may_claim(now) { usize::MAX } else { self.holding() };
        has_targets_for.min(self.gate.room(now)).min(self.max_parallelism().unwrap_or(usize::MAX))
    }

    pub fn has_outcomes(&self) -> bool {
        self.finished_since_ask > 0
    }

    pub fn is_idle(&self) -> bool {
        self.holding() == 0 && !self.has_outcomes() && self.recorded == Hand::default()
    }

    pub fn needs_exchange(&self, wanted: usize, now: Instant) -> bool {
        let has_too_much = self.in_use() < self.recorded.held || (wanted < self.recorded.wanted && !self.is_paused);
        let is_running_low = self.ahead > 0 && self.ready.len() <= self.ahead / 2 && self.may_claim(now);
        let is_finished = self.holding() == 0 && self.has_outcomes();
        has_too_much || is_running_low || is_finished
    }

    pub fn ask(&mut self, wanted: usize, is_crowded: bool, now: Instant) -> LaneAsk {
        let is_quick = self.last_refill.is_some_and(|last| now < last + QUICK_REFILL);
        let may_claim_ahead = self.run.step.mode.may_repeat(Effect::Unknown) && !is_crowded && !self.is_stopped();
        let finished = std::mem::take(&mut self.finished_since_ask);
        self.ahead = if is_quick && may_claim_ahead { (self.ahead.max(finished * 4)).min(MOST_AHEAD) } else { 0 };
        (self.last_refill, self.was_poked) = (Some(now), false);
        let QueuedServer { key, identity, place, .. } = &self.server;
        let pool = || format!("{} {identity} {}", self.run.context.key, place.pool.as_deref().unwrap_or_default());
        LaneAsk {
            step: self.run.context.key,
            server: *key,
            hand: Hand { held: self.in_use(), wanted },
            holding: self.holding(),
            ahead: self.ahead,
            max_parallelism: self.max_parallelism().map(|most| Permit::of_step(&pool(), self.id, most)),
        }
    }

    pub fn receive(&mut self, grant: LaneGrant, may_pause: bool, now: Instant) {
        (self.slots, self.recorded) = (grant.slots, grant.recorded);
        self.is_paused = grant.held_back && may_pause && !self.has_outcomes();
        if !self.was_poked {
            self.next_due = grant.next_due.map(|wait| now + wait);
        }
        if grant.slots == 0 {
            self.ahead = 0;
        }
        if !grant.claims.is_empty() {
            sqlfleet_hooks::reach("claimed");
            self.served = Some(now);
        }
        self.ready.extend(grant.claims);
    }

    /// Gives back the claims of a step that was stopped, and fails those that are bound to fail.
    pub fn settle_without_running(&mut self, now: Instant, pending: &mut Exchange) {
        if self.ready.is_empty() {
            return;
        }
        self.skip_spared(pending);
        let (is_stopped, verdict) = (self.is_stopped(), self.means.as_ref().err().or(self.gate.verdict(now)).cloned());
        while (is_stopped || verdict.is_some())
            && let Some(claim) = self.ready.pop_front()
        {
            self.conclude(claim, verdict.clone().filter(|_| !is_stopped).map(Ended::refused), pending);
        }
    }

    fn skip_spared(&mut self, pending: &mut Exchange) {
        if self.spared.is_empty() {
            return;
        }
        // Only those that can start before the next look are worth the comparison.
        let mut position = 0;
        while let Some(claim) = self.ready.get(position).filter(|_| self.running + position < self.slots) {
            match self.spared.reason(&self.server.place, &claim.database) {
                None => position += 1,
                Some(reason) => {
                    let claim = self.ready.remove(position).expect("it was just seen");
                    self.conclude(claim, Some(Ended::refused(reason)), pending);
                }
            }
        }
    }

    pub fn next_attempt(
        &mut self,
        fleet: &Fleet,
        keep_warm: bool,
        now: Instant,
    ) -> Option<(Claim, Arc<dyn Driver>, Task)> {
        let (driver, work) = self.means.as_ref().ok().filter(|_| self.running < self.slots.min(self.gate.room(now)))?;
        let claim = self.ready.pop_front()?;
        self.running += 1;
        self.run.counters.started();
        let (database, schema) = self.server.place.split(&claim.database);
        let task = Task {
            work: work.clone(),
            server: self.name.clone(),
            database: database.to_owned(),
            schema: schema.map(str::to_owned),
            id: self.run.id_of(&self.server.place, &claim.database),
            predecessor: claim.progress.predecessor.clone(),
            keep_open: keep_warm || schema.is_some(),
            lease: fleet.lease.clone(),
            meter: self.meter.clone(),
            stop: self.run.stop.child_token(),
        };
        Some((claim, driver.clone(), task))
    }

    /// `idle` is how many sessions wait at the server for a next target.
    pub fn finish(&mut self, mut claim: Claim, mut ended: Ended, idle: usize, fleet: &Fleet, pending: &mut Exchange) {
        self.running -= 1;
        self.run.counters.stopped();
        let unopened = ended.attempt.error.as_ref().filter(|_| ended.contact == Contact::None);
        let was_crowded_out = match unopened {
            Some(failure) if failure.cause.is_server_wide() => {
                self.gate.refused(failure, self.running + idle, Instant::now())
            }
            Some(failure) if matches!(failure.cause, Cause::Canceled | Cause::Timeout | Cause::AgentLost) => false,
            _ => {
                self.gate.admitted();
                false
            }
        };
        if ended.contact == Contact::Lost {
            claim.progress.predecessor = Some(fleet.agent().clone());
        }
        let Some((collector, rows)) = self.collector.as_ref().and_then(|inbox| Some((inbox, ended.rows.take()?)))
        else {
            return self.conclude(claim, (!was_crowded_out).then_some(ended), pending);
        };
        pending.publishing.extend((ended.attempt.effect == Effect::Applied).then_some(claim.key));
        // The collector goes early only on an error that ends the whole agent.
        let _ = collector.send(Parcel {
            id: self.run.id_of(&self.server.place, &claim.database),
            claim,
            server: self.name.clone(),
            rows,
            ended,
        });
        (self.finished_since_ask, self.is_paused) = (self.finished_since_ask + 1, false);
    }

    fn conclude(&mut self, mut claim: Claim, ended: Option<Ended>, pending: &mut Exchange) {
        (self.finished_since_ask, self.is_paused) = (self.finished_since_ask + 1, false);
        let next = ended.map_or(Next::Return, |Ended { attempt, took, rows, .. }| {
            self.run.keep(&self.name, &claim.database, rows);
            self.run.conclude(&self.name, &mut claim, attempt, took)
        });
        pending.outcomes.push(Outcome { claim, next });
    }

    fn max_parallelism(&self) -> Option<usize> {
        self.run.max_parallelism(self.max_connections)
    }

    fn is_stopped(&self) -> bool {
        self.is_closed || self.run.stop.is_cancelled()
    }

    fn may_claim(&self, now: Instant) -> bool {
        self.next_due().is_some_and(|due| due <= now)
    }
}

fn means(fleet: &Fleet, run: &StepRun, place: &Place) -> Result<(Arc<dyn Driver>, Arc<Work>), Failure> {
    if place.group.is_some() {
        check_has_not_moved(&fleet.registry(), &place.name, &place.address)?;
    }
    // An older version of a job may have a secret whose credential has been limited since.
    for credential in run.step.secret_variables.values() {
        fleet.registry().credential_for(&place.name, credential)?;
    }
    Ok((fleet.driver(&place.address)?, run.work_for(place)?))
}
