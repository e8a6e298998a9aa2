//! When things will change if nothing more is charged.
//!
//! Dividing the excess by the budget is optimistic, since smoothed usage takes part of that budget. So these run a
//! copy of the ledger forward. Each gives the open timepoint if there is nothing to wait for.

use super::{CuSeconds, Ledger, Stage, Timepoint};

impl Ledger {
    /// The first timepoint whose stage is milder than `stage`.
    pub fn stage_ends(&self, stage: Stage) -> Timepoint {
        self.first_when(|ledger| ledger.stage() < stage.max(Stage::InteractiveDelay))
    }

    pub fn surge_ends(&self) -> Timepoint {
        self.first_when(|ledger| !ledger.is_surging())
    }

    /// Counts debt that usage above the budget has yet to add.
    pub fn debt_ends(&self) -> Timepoint {
        self.first_when(|ledger| ledger.debt() == CuSeconds::ZERO && ledger.usage().total() <= ledger.size().budget())
    }

    /// The first timepoint with neither debt nor usage.
    pub fn all_paid(&self) -> Timepoint {
        self.first_when(|ledger| ledger.owed() == CuSeconds::ZERO)
    }

    /// Bisects, so `holds` must stay true once it is, and be true when nothing is owed.
    fn first_when(&self, holds: impl Fn(&Self) -> bool) -> Timepoint {
        if holds(self) {
            return self.now();
        }
        let mut before = self.clone();
        let mut after = self.now() + Timepoint::PER_DAY + self.owed().timepoints_at(self.size().budget());
        while after - before.now() > 1 {
            let mut middle = before.clone();
            middle.advance(before.now() + (after - before.now()) / 2);
            if holds(&middle) { after = middle.now() } else { before = middle }
        }
        after
    }
}
