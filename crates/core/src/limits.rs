//! How a fixed number of sessions is shared out.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// One party's use of a limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hand {
    pub held: usize,
    pub wanted: usize,
}

/// Deals `free` slots one by one to whoever holds the fewest, the earlier on a tie. Returns each one's new total.
pub fn deal(mut free: usize, hands: &[Hand]) -> Vec<usize> {
    let mut totals: Vec<usize> = hands.iter().map(|hand| hand.held).collect();
    let hungry = hands.iter().enumerate().filter(|(_, hand)| hand.held < hand.wanted);
    let mut hungry: BinaryHeap<_> = hungry.map(|(index, hand)| Reverse((hand.held, index))).collect();
    while free > 0
        && let Some(Reverse((_, index))) = hungry.pop()
    {
        free -= 1;
        totals[index] += 1;
        if totals[index] < hands[index].wanted {
            hungry.push(Reverse((totals[index], index)));
        }
    }
    totals
}

/// What each would have if all started afresh. `hands` is in order of turn, the longest waiting first.
///
/// Those for which `goes_first` holds are served first, but leave the others a quarter of the limit.
pub fn fair_shares(limit: usize, hands: &[Hand], goes_first: impl Fn(usize) -> bool) -> Vec<usize> {
    let only_first =
        |(at, hand): (usize, &Hand)| Hand { held: 0, wanted: if goes_first(at) { hand.wanted } else { 0 } };
    let first = deal(limit - limit / 4, &Vec::from_iter(hands.iter().enumerate().map(only_first)));
    let left = limit - first.iter().sum::<usize>();
    deal(left, &Vec::from_iter(hands.iter().zip(first).map(|(hand, held)| Hand { held, wanted: hand.wanted })))
}

/// What each may have now: its fair share, less what the others have yet to give back.
pub fn allowances(limit: usize, hands: &[Hand]) -> Vec<usize> {
    let mut free = limit.saturating_sub(hands.iter().map(|hand| hand.held).sum());
    let allow = |(hand, share): (&Hand, usize)| {
        let more = share.saturating_sub(hand.held).min(free);
        free -= more;
        share.min(hand.held + more)
    };
    hands.iter().zip(fair_shares(limit, hands, |_| false)).map(allow).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hands(pairs: &[(usize, usize)]) -> Vec<Hand> {
        pairs.iter().map(|&(held, wanted)| Hand { held, wanted }).collect()
    }

    #[test]
    fn what_one_does_not_want_goes_to_the_others() {
        assert_eq!(deal(10, &hands(&[(0, 1), (0, 16), (0, 16)])), [1, 5, 4]);
        assert_eq!(deal(2, &hands(&[(9, 16), (0, 16), (3, 2)])), [9, 2, 3]);
    }

    #[test]
    fn a_newcomer_gets_its_share_as_the_holder_gives_it_back() {
        assert_eq!(allowances(8, &hands(&[(8, 8), (0, 8)])), [4, 0]);
        assert_eq!(allowances(8, &hands(&[(5, 8), (0, 8)])), [4, 3]);
        assert_eq!(allowances(9, &hands(&[(7, 9), (0, 9), (0, 9)])), [3, 2, 0]);
    }

    #[test]
    fn a_single_session_goes_to_whoever_waited_longest() {
        assert_eq!(allowances(1, &hands(&[(0, 1), (0, 1)])), [1, 0]);
    }

    #[test]
    fn interactive_work_goes_first_without_stopping_the_rest() {
        assert_eq!(fair_shares(16, &hands(&[(16, 16), (0, 16)]), |at| at == 1), [4, 12]);
        assert_eq!(fair_shares(16, &hands(&[(1, 1), (0, 16)]), |at| at == 1), [1, 15]);
        assert_eq!(fair_shares(1, &hands(&[(0, 1), (0, 1)]), |at| at == 1), [0, 1]);
    }
}
