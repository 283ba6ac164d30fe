//! The assignors with which a group's leader distributes partitions.

use std::collections::BTreeMap;

/// A partition assignment strategy. Each matches the Java client's, so the members of a group can
/// use different clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assignor {
    /// Assigns a consecutive range of each topic, so that topics with equal partition counts align.
    Range,
    /// Assigns all partitions of all topics in round-robin order.
    RoundRobin,
}

/// The partition indices assigned to one member, by topic.
pub(super) type Assignment<'a> = BTreeMap<&'a str, Vec<i32>>;

impl Assignor {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Range => "range",
            Self::RoundRobin => "roundrobin",
        }
    }

    /// Returns the assignment of each member. `members` lists their subscriptions in order of
    /// member id, and `topics` has the partition count of each topic.
    pub(super) fn assign<'a>(
        self,
        members: &[Vec<String>],
        topics: &'a BTreeMap<String, usize>,
    ) -> Vec<Assignment<'a>> {
        let mut assignments = vec![Assignment::new(); members.len()];
        let mut next_member = 0;
        for (topic, &count) in topics {
            let is_subscribed = |&member: &usize| members[member].contains(topic);
            let subscribers: Vec<usize> = (0..members.len()).filter(is_subscribed).collect();
            if subscribers.is_empty() {
                continue;
            }
            let (base_count, remainder) = (count / subscribers.len(), count % subscribers.len());
            let ranges = subscribers.iter().enumerate();
            let mut ranges = ranges.flat_map(|(rank, &member)| {
                [member].repeat(base_count + usize::from(rank < remainder))
            });
            for index in 0..count {
                let member = match self {
                    Self::Range => ranges.next(),
                    Self::RoundRobin => subscribers
                        .get(subscribers.partition_point(|&member| member < next_member))
                        .copied(),
                };
                let member = member.unwrap_or(subscribers[0]);
                next_member = member + 1;
                assignments[member]
                    .entry(topic)
                    .or_default()
                    .push(index as i32);
            }
        }
        assignments
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format_assignments(
        assignor: Assignor,
        members: &[&str],
        topics: &[(&str, usize)],
    ) -> String {
        let names = |list: &&str| list.split(' ').map(String::from).collect();
        let members: Vec<_> = members.iter().map(names).collect();
        let topics = topics
            .iter()
            .map(|&(name, count)| (name.into(), count))
            .collect();
        format!("{:?}", assignor.assign(&members, &topics)).replace(['"', ' '], "")
    }

    #[test]
    fn range_assigns_the_remainder_of_each_topic_to_the_first_members() {
        let actual = format_assignments(Assignor::Range, &["a b", "a b"], &[("a", 3), ("b", 3)]);
        assert_eq!(actual, "[{a:[0,1],b:[0,1]},{a:[2],b:[2]}]");
        let actual = format_assignments(Assignor::Range, &["a", "a", "b"], &[("a", 1), ("c", 2)]);
        assert_eq!(actual, "[{a:[0]},{},{}]");
    }

    #[test]
    fn round_robin_spans_topics_and_skips_unsubscribed_members() {
        let actual =
            format_assignments(Assignor::RoundRobin, &["a b", "a b"], &[("a", 3), ("b", 3)]);
        assert_eq!(actual, "[{a:[0,2],b:[1]},{a:[1],b:[0,2]}]");
        let topics = [("a", 1), ("b", 2), ("c", 3)];
        let actual = format_assignments(Assignor::RoundRobin, &["a", "a b", "a b c"], &topics);
        assert_eq!(actual, "[{a:[0]},{b:[0]},{b:[1],c:[0,1,2]}]");
    }
}
