//! Lets a step's targets into the running, wave by wave.
//!
//! A wave's size is worked out when it begins, from the targets that are known then. So a server that is listed late
//! joins the waves that are left, and a canary that turns out to be skipped is replaced by another.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Hold, HoldReason, Portion, Safeguards, Waves};

/// The targets that were let in, and ended without success.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Losses {
    pub failed: usize,
    pub skipped: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Wave {
    /// From 1.
    pub number: usize,
    pub of: usize,
}

impl fmt::Display for Wave {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "wave {} of {}", self.number, self.of)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Move {
    Stay,
    /// The next so many, in the order of the plan. They are due at once, or at that time.
    Release(usize, Option<Timestamp>),
    /// Nothing more starts, for this reason.
    Stop(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Course {
    waves: Waves,
    wait: Duration,
    max_failures: Option<Portion>,
    /// From 0.
    wave: usize,
    begin_time: Option<Timestamp>,
    withheld: usize,
    released: usize,
    /// Before this wave.
    reached_before: usize,
    failed_before: usize,
}

impl Course {
    /// `None` if all targets may start, whatever becomes of the others.
    pub fn of(safeguards: &Safeguards) -> Option<Self> {
        let Safeguards { waves, wave_wait, max_failures, .. } = safeguards;
        (waves.is_some() || max_failures.is_some()).then(|| Self {
            waves: waves.clone().unwrap_or_default(),
            wait: wave_wait.unwrap_or_default(),
            max_failures: *max_failures,
            wave: 0,
            begin_time: None,
            withheld: 0,
            released: 0,
            reached_before: 0,
            failed_before: 0,
        })
    }

    pub fn withhold(&mut self, targets: usize) {
        self.withheld += targets;
    }

    /// `wave_is_over` says that every target which was let in has ended.
    pub fn next(&mut self, losses: Losses, wave_is_over: bool, now: Timestamp) -> Move {
        let (reached, is_last) = (self.released.saturating_sub(losses.skipped), self.wave + 1 == self.waves.count());
        if let Some(why) = self.reason_to_stop(losses.failed, reached, wave_is_over && !is_last) {
            return Move::Stop(why);
        }
        let next = self.waves.beyond(self.wave, reached, reached + self.withheld);
        let Some((wave, reach)) = next.filter(|_| wave_is_over || is_last) else { return Move::Stay };
        if wave != self.wave {
            (self.wave, self.reached_before, self.failed_before) = (wave, reached, losses.failed);
            self.begin_time = (!self.wait.is_zero()).then(|| now + self.wait);
        }
        let targets = reach - reached;
        (self.withheld, self.released) = (self.withheld - targets, self.released + targets);
        Move::Release(targets, self.begin_time)
    }

    /// What keeps the targets that it has not let in.
    pub fn hold_on_withheld(&self) -> Hold {
        Hold::new(HoldReason::Wave, format!("{} must end first", self.wave()))
    }

    /// What keeps those that it has.
    pub fn hold_on_released(&self, now: Timestamp) -> Option<Hold> {
        let until = self.begin_time.filter(|begin| *begin > now)?;
        let message = format!("{} begins at {until:.0}", self.wave());
        Some(Hold { reason: HoldReason::WaveWait, message, until: Some(until) })
    }

    /// A catch-up job would otherwise get past a canary that it has harmed by taking a new one in each run.
    pub fn reason_not_to_begin(&self, unsettled: usize) -> Option<String> {
        let tolerated = self.max_failures.map_or(0, |most| most.at_most(unsettled + self.withheld));
        (unsettled > tolerated).then(|| "a failure that an earlier execution left stopped the rollout".to_owned())
    }

    pub fn wave(&self) -> Wave {
        Wave { number: self.wave + 1, of: self.waves.count() }
    }

    fn reason_to_stop(&self, failed: usize, reached: usize, is_between_waves: bool) -> Option<String> {
        let (failed, tolerated) = match self.max_failures {
            None => (failed, if is_between_waves { 0 } else { usize::MAX }),
            Some(Portion::Count(count)) => (failed, count as usize),
            Some(share) => (failed - self.failed_before, share.at_most(reached.saturating_sub(self.reached_before))),
        };
        (failed > tolerated).then(|| {
            let failures = if failed == 1 { "1 failure".to_owned() } else { format!("{failed} failures") };
            let limit = self.max_failures.map(|most| format!(", over the limit of {most},")).unwrap_or_default();
            let place = if self.waves.count() > 1 { format!(" in {}", self.wave()) } else { String::new() };
            format!("{failures}{limit} stopped the rollout{place}")
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn course(waves: &str, max_failures: Option<&str>, targets: usize) -> Course {
        let (waves, max_failures) = (Some(waves.parse().unwrap()), max_failures.map(|most| most.parse().unwrap()));
        let mut course = Course::of(&Safeguards { waves, max_failures, ..Safeguards::default() }).unwrap();
        course.withhold(targets);
        course
    }

    fn failed(failed: usize) -> Losses {
        Losses { failed, skipped: 0 }
    }

    fn sizes(mut course: Course) -> Vec<usize> {
        let next = || if let Move::Release(size, _) = course.next(failed(0), true, NOW) { Some(size) } else { None };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn waves_add_up_to_the_plan_and_none_is_empty() {
        assert_eq!(sizes(course("1,10%,100%", None, 5000)), [1, 499, 4500]);
        assert_eq!(sizes(course("1,10%,100%", None, 11)), [1, 1, 9]);
        assert_eq!(sizes(course("1,10%,100%", None, 5)), [1, 4]);
        assert_eq!(sizes(course("10%,3,50,100%", None, 40)), [4, 36]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(10), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn each_target_is_let_in_once_whatever_is_skipped_or_listed_late(
            (first, share, third) in (1..5_u32, 1..100_u32, 5..50_u32),
            listings in vec(0..40_usize, 1..4),
            skips in vec(0..3_usize, 5),
        ) {
            let (mut course, mut losses) = (course(&format!("{first},{share}%,{third},100%"), None, 0), failed(0));
            let (mut listings, mut skips, mut left) = (listings.into_iter(), skips.into_iter(), 0);
            while let Some(listed) = listings.next().or((left > 0).then_some(0)) {
                course.withhold(listed);
                left += listed;
                match course.next(losses, true, NOW) {
                    Move::Release(size @ 1.., _) if size <= left => {
                        left -= size;
                        losses.skipped += skips.next().unwrap_or(0).min(size);
                    }
                    other => prop_assert_eq!((other, left), (Move::Stay, 0)),
                }
            }
        }
    }

    #[test]
    fn a_failure_lets_its_wave_end_and_stops_the_next() {
        let mut course = course("3,100%", None, 9);
        course.next(failed(0), true, NOW);
        assert_eq!(course.next(failed(1), false, NOW), Move::Stay);
        assert_eq!(
            course.next(failed(1), true, NOW),
            Move::Stop("1 failure stopped the rollout in wave 1 of 2".into())
        );
    }

    #[test]
    fn a_share_of_failures_is_of_the_wave() {
        let mut course = course("10,20,100%", Some("20%"), 1000);
        course.next(failed(0), true, NOW);
        assert!(matches!(course.clone().next(failed(3), false, NOW), Move::Stop(_)));
        assert_eq!(course.next(failed(2), true, NOW), Move::Release(10, None));
        assert_eq!(course.next(failed(4), false, NOW), Move::Stay);
        assert!(matches!(course.next(failed(5), false, NOW), Move::Stop(_)));
    }

    #[test]
    fn a_skipped_canary_is_replaced_and_late_targets_get_no_head_start() {
        let mut course = course("1,100%", None, 2);
        let skipped = Losses { failed: 0, skipped: 1 };
        assert_eq!(
            [course.next(failed(0), true, NOW), course.next(skipped, true, NOW)],
            [1, 1].map(|n| Move::Release(n, None))
        );
        course.withhold(50);
        assert_eq!(course.next(skipped, false, NOW), Move::Stay);
        assert_eq!(course.next(skipped, true, NOW), Move::Release(50, None));
        course.withhold(7);
        assert_eq!(course.next(skipped, false, NOW), Move::Release(7, None));
    }
}
