//! A fixed time between slots.

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;

use jiff::{SignedDuration, Span, Timestamp};
use serde::{Deserialize, Serialize};

use super::{ScheduleError, Zone};

/// Days and months follow the wall clock. Seconds don't, so `24h` and `1d` differ at a clock change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Interval {
    Seconds(NonZeroU32),
    Days(NonZeroU32),
    Months(NonZeroU32),
}

impl Interval {
    /// Each slot is counted from `anchor`, the first, so that a short month or a clock change moves no later one.
    pub(super) fn slot_after(self, anchor: Timestamp, after: Timestamp, zone: &Zone) -> Option<Timestamp> {
        if after < anchor {
            return Some(anchor);
        }
        let (first, last) = (zone.at(anchor).datetime(), zone.at(after).datetime());
        let on_wall_clock = |step: NonZeroU32, passed: i64, span: fn(i64) -> Option<Span>| {
            let step = i64::from(step.get());
            let slot = |number: i64| zone.instant(first.checked_add(span(number * step)?).ok()?);
            ((passed / step - 1).max(1)..).map_while(slot).find(|slot| *slot > after)
        };
        let passed = after.duration_since(anchor).as_secs();
        match self {
            Self::Seconds(step) => {
                let step = i64::from(step.get());
                anchor.checked_add(SignedDuration::from_secs((passed / step + 1) * step)).ok()
            }
            Self::Days(step) => on_wall_clock(step, passed / 86_400, |days| Span::new().try_days(days).ok()),
            Self::Months(step) => {
                let passed = i64::from(last.year() - first.year()) * 12 + i64::from(last.month() - first.month());
                on_wall_clock(step, passed, |months| Span::new().try_months(months).ok())
            }
        }
    }
}

impl FromStr for Interval {
    type Err = ScheduleError;

    fn from_str(text: &str) -> Result<Self, ScheduleError> {
        let refuse =
            |why: &str| ScheduleError(format!("{why}; write an interval such as 30s, 5m, 1h30m, 1d, 2w or 1mo"));
        let span: Span = text.parse().map_err(|_| refuse("this is no interval"))?;
        let months = i64::from(span.get_years()) * 12 + i64::from(span.get_months());
        let days = i64::from(span.get_weeks()) * 7 + i64::from(span.get_days());
        let time = SignedDuration::try_from(span.years(0).months(0).weeks(0).days(0)).unwrap_or(SignedDuration::MAX);
        let (unit, count): (fn(NonZeroU32) -> Self, i64) = match (months, days, time.is_zero()) {
            _ if time.subsec_nanos() != 0 => return Err(refuse("an interval is a whole number of seconds")),
            (0, 0, _) => (Self::Seconds, time.as_secs()),
            (0, _, true) => (Self::Days, days),
            (_, 0, true) => (Self::Months, months),
            _ => return Err(refuse("months, days and hours vary in length, so they can't be mixed")),
        };
        let count = u32::try_from(count).ok().and_then(NonZeroU32::new);
        count.map(unit).ok_or_else(|| refuse("the interval is under a second, or too long"))
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Seconds(seconds) => write!(f, "{:#}", SignedDuration::from_secs(seconds.get().into())),
            Self::Days(days) if days.get() % 7 == 0 => write!(f, "{}w", days.get() / 7),
            Self::Days(days) => write!(f, "{days}d"),
            Self::Months(months) => write!(f, "{months}mo"),
        }
    }
}
