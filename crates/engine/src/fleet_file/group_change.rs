//! Narrows a change to a target group to the members that it concerns. Scripts add thousands of them one by one.

use std::ops::Range;

use sqlfleet_core::definitions::{Member, TargetGroup};

use super::Kind;
use super::read::Draft;

/// For the includes and the excludes: how many members at the start and at the end stay as they are.
#[derive(Clone, Copy)]
pub struct Unchanged([(usize, usize); 2]);

impl Unchanged {
    pub fn between(before: Option<&TargetGroup>, after: Option<&TargetGroup>) -> Self {
        let Some((before, after)) = before.zip(after) else { return Self(Default::default()) };
        let ends = |before: &[Member], after: &[Member]| {
            let is_same = |(before, after): &(&Member, &Member)| before == after;
            let start = before.iter().zip(after).take_while(is_same).count();
            (start, before[start..].iter().rev().zip(after[start..].iter().rev()).take_while(is_same).count())
        };
        Self([ends(&before.include, &after.include), ends(&before.exclude, &after.exclude)])
    }

    /// The other members, and `margin` from both ends of each unchanged run.
    pub fn leave_out(self, group: &TargetGroup, margin: usize) -> TargetGroup {
        let [include, exclude] = self.lists(group).map(|(members, changed)| {
            let is_near = |at: usize, run: Range<usize>| at < run.start + margin || at + margin >= run.end;
            let is_kept = |at: usize| match at {
                _ if at < changed.start => is_near(at, 0..changed.start),
                _ => is_near(at, changed.end..members.len()),
            };
            members.iter().enumerate().filter(|(at, _)| is_kept(*at)).map(|(_, member)| member.clone()).collect()
        });
        TargetGroup { include, exclude }
    }

    /// For a draft that was read from `whole` with the unchanged members left out.
    pub fn put_back(self, draft: &mut Draft, name: &str, whole: &TargetGroup) {
        let Some(read) = draft.definitions.registry.target_groups.get_mut(name) else { return };
        let mut first = 0;
        for (read, (members, changed)) in [&mut read.include, &mut read.exclude].into_iter().zip(self.lists(whole)) {
            // An error in a member without a line is blamed on what is saved.
            draft.lines.extend(changed.clone().map(|at| ((Kind::TargetGroup, name.to_owned(), first + at), 1)));
            *read = [&members[..changed.start], read, &members[changed.end..]].concat();
            first += members.len();
        }
    }

    /// Each with where its changed members are.
    fn lists(self, group: &TargetGroup) -> [(&[Member], Range<usize>); 2] {
        let [include, exclude] = self.0;
        [(&group.include, include), (&group.exclude, exclude)]
            .map(|(members, (start, end))| (members.as_slice(), start..members.len() - end))
    }
}

#[cfg(test)]
mod tests {
    use sqlfleet_core::definitions::Databases;

    use super::super::{apply, export};
    use super::*;

    fn member(number: usize) -> Member {
        let databases = Databases::Named(format!("t{number}"));
        Member { server: "s".to_owned(), databases, schemas: None, refresh_credential: None }
    }

    #[test]
    fn a_narrowed_change_has_the_same_diff_and_the_same_result() {
        let mut random = fastrand::Rng::with_seed(11);
        for _ in 0..2000 {
            let [include, exclude] = [0, 100].map(|first| (first..first + random.usize(..20)).map(member).collect());
            let before = TargetGroup { include, exclude };
            let mut after = before.clone();
            for new in 200..200 + random.usize(1..4) {
                let list = if random.bool() { &mut after.include } else { &mut after.exclude };
                match random.usize(..=list.len()) {
                    at if at < list.len() && random.bool() => drop(list.remove(at)),
                    at => list.insert(at, member(new)),
                }
            }
            let unchanged = Unchanged::between(Some(&before), Some(&after));
            let diff = |margin| {
                let [before, after] =
                    [&before, &after].map(|it| export::group(&unchanged.leave_out(it, margin)).yaml());
                apply::diff(&before, &after)
            };
            assert_eq!(diff(apply::MARGIN), diff(1000));
            let mut draft = Draft::default();
            draft.definitions.registry.target_groups.insert("g".to_owned(), unchanged.leave_out(&after, 0));
            unchanged.put_back(&mut draft, "g", &after);
            assert_eq!(draft.definitions.registry.target_groups["g"], after);
        }
    }
}
