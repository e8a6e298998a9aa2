//! The one write of a working agent: it renews the lease, records outcomes, settles permits and claims what is next.

use std::time::Duration;

use jiff::Timestamp;
use sqlfleet_core::AgentId;
use sqlfleet_core::limits::{Hand, allowances};

use crate::capacity::{Charge, charging};
use crate::outcomes::{self, Claim, ClaimKey, Outcome};
use crate::permits::{self, Permit, Table};
use crate::sql::{Transaction, params};
use crate::waves::WITHHELD;
use crate::{ExecutionKey, Result, ServerKey, StepKey, Store, closing, rescue};

#[derive(Default)]
pub struct Exchange {
    pub outcomes: Vec<Outcome>,
    /// Targets whose script has committed, and whose rows are yet to be published.
    pub publishing: Vec<ClaimKey>,
    pub asks: Vec<Ask>,
    pub charges: Vec<Charge>,
}

/// What an agent wants at one server.
pub struct Ask {
    pub permit: Permit,
    /// `held` is the most sessions that it may have open before it hears the answer.
    pub hand: Hand,
    /// How many sessions it would like to have open, idle or not, if nobody else needs them.
    pub keep: usize,
    /// The steps that share the sessions, in order of turn. There are none where a session is for publishing.
    pub lanes: Vec<LaneAsk>,
    /// Dead agents whose sessions it has ended there.
    pub cleared: Vec<AgentId>,
}

/// What one step wants at one place.
pub struct LaneAsk {
    pub execution: ExecutionKey,
    pub step: StepKey,
    pub server: ServerKey,
    /// `held` is the most attempts that it may have under way before it hears the answer.
    pub hand: Hand,
    /// Claims that it has not yet finished.
    pub holding: usize,
    /// Claims to take beyond what can start at once. Only for work that is safe to repeat.
    pub ahead: usize,
    pub max_parallelism: Option<Permit>,
}

#[derive(Debug)]
pub struct Grant {
    /// How many sessions it may have open from now on.
    pub sessions: usize,
    /// Whether others at the server kept it from having more.
    pub held_back: bool,
    /// What the job database now holds in its name.
    pub recorded: Hand,
    /// Agents whose sessions count at the server until someone has ended them.
    pub dead: Vec<AgentId>,
    /// One for each that was asked for.
    pub lanes: Vec<LaneGrant>,
}

#[derive(Debug)]
pub struct LaneGrant {
    /// How many attempts it may have under way from now on.
    pub slots: usize,
    pub claims: Vec<Claim>,
    /// When the next unclaimed target is due. `None` when there is none.
    pub next_due: Option<Duration>,
    /// What the job database now holds in its name under `max_parallelism`.
    pub recorded: Hand,
    /// Whether other lanes under that limit kept it from having more.
    pub held_back: bool,
    /// Then nothing is due until the step is marked as changed, and claims that have not started are to be given back.
    pub execution_is_paused: bool,
}

impl Store {
    /// Returns a grant for each ask.
    pub fn exchange(&self, agent: &AgentId, exchange: &Exchange) -> Result<Vec<Grant>> {
        let operation = |tx: &mut Transaction<'_>| {
            self.renew(tx, agent)?;
            exchange.publishing.iter().try_for_each(|claim| outcomes::mark_publishing(tx, agent, claim))?;
            let steps = outcomes::record(tx, agent, &exchange.outcomes)?;
            closing::advance_all(tx, steps)?;
            charging::charge(tx, &exchange.charges)?;
            let grants: Vec<Grant> = exchange.asks.iter().map(|ask| grant(tx, agent, ask)).collect::<Result<_>>()?;
            if grants.iter().any(|grant| grant.held_back) {
                rescue::rescue(tx)?;
            }
            Ok(grants)
        };
        let may_claim = exchange.asks.iter().any(|ask| ask.hand.wanted > 0 && !ask.lanes.is_empty());
        if may_claim || !exchange.outcomes.is_empty() { self.write(operation) } else { self.write_lightly(operation) }
    }
}

fn grant(tx: &mut Transaction<'_>, agent: &AgentId, ask: &Ask) -> Result<Grant> {
    ask.cleared.iter().try_for_each(|dead| permits::forget(tx, &ask.permit.identity, dead))?;
    let mut table = Table::read(tx, agent, &ask.permit)?;
    let dead = table.dead_agents();
    let hands = ask.lanes.iter().map(|lane| reserve(tx, agent, lane, &dead)).collect::<Result<Vec<Hand>>>()?;
    let within = |total: usize| if ask.lanes.is_empty() { ask.hand.wanted } else { ask.hand.wanted.min(total) };
    let allowed = table.allowance(within(hands.iter().map(|hand| hand.wanted).sum()));
    let (mut lanes, mut usable) = (Vec::new(), 0);
    for ((lane, hand), slots) in ask.lanes.iter().zip(&hands).zip(allowances(allowed, &hands)) {
        let (granted, wanted) = grant_lane(tx, agent, lane, hand.wanted, slots)?;
        usable += wanted;
        lanes.push(granted);
    }
    let working = if lanes.is_empty() { allowed } else { lanes.iter().map(|lane| lane.slots).sum() };
    let sessions = working.max(ask.keep.min(table.unwanted()));
    let recorded = Hand { held: sessions.max(ask.hand.held), wanted: within(usable) };
    let had_turn = lanes.iter().any(|lane| !lane.claims.is_empty()) || (lanes.is_empty() && allowed > 0);
    table.write(tx, recorded, had_turn)?;
    Ok(Grant { sessions, held_back: allowed < recorded.wanted, recorded, dead, lanes })
}

/// Cuts what the lane wants to its share of `max_parallelism`, and holds that against the lanes that come after it.
fn reserve(tx: &mut Transaction<'_>, agent: &AgentId, lane: &LaneAsk, dead: &[AgentId]) -> Result<Hand> {
    let Some(permit) = &lane.max_parallelism else { return Ok(lane.hand) };
    let mut table = Table::read(tx, agent, permit)?;
    // A dead agent's statements at the server may be this pool's, so the lane can't grow until they have been ended.
    let allowed = table.allowance(lane.hand.wanted).min(if dead.is_empty() { usize::MAX } else { lane.hand.held });
    table.write(tx, Hand { held: allowed.max(lane.hand.held), ..lane.hand }, false)?;
    Ok(Hand { wanted: allowed, ..lane.hand })
}

/// Also returns how many attempts it has use for, of the `wanted`.
fn grant_lane(
    tx: &mut Transaction<'_>,
    agent: &AgentId,
    lane: &LaneAsk,
    wanted: usize,
    slots: usize,
) -> Result<(LaneGrant, usize)> {
    let room = if slots == 0 { 0 } else { (slots + lane.ahead).saturating_sub(lane.holding) };
    let claims = if room == 0 { Vec::new() } else { outcomes::claim(tx, agent, lane, room)? };
    let sql = "select paused_by, (select due_time from queue where step_key = $1 and server_key = $2 and agent is null
                                  and due_time < $3 and paused_by is null order by due_time limit 1)
               from executions where execution_key = $4";
    let found =
        tx.all(sql, params![lane.step, lane.server, WITHHELD, lane.execution], |row| Ok((row.get()?, row.get()?)))?;
    let (paused_by, next_due): (Option<String>, Option<Timestamp>) = found.into_iter().next().unwrap_or_default();
    let holding = lane.holding + claims.len();
    let usable = if next_due.is_some_and(|due| due <= tx.now) { usize::MAX } else { holding };
    let slots = slots.min(holding);
    let mut recorded = Hand::default();
    if let Some(permit) = &lane.max_parallelism {
        recorded = Hand { held: slots.max(lane.hand.held), wanted: lane.hand.wanted.min(usable) };
        Table::read(tx, agent, permit)?.write(tx, recorded, !claims.is_empty())?;
    }
    let next_due = next_due.map(|due| due.duration_since(tx.now).try_into().unwrap_or_default());
    let (held_back, execution_is_paused) = (wanted < recorded.wanted, paused_by.is_some());
    Ok((LaneGrant { slots, claims, next_due, recorded, held_back, execution_is_paused }, wanted.min(usable)))
}
