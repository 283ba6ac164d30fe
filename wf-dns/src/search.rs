//! The lookup logic, as two state machines without I/O or a clock.
//!
//! A [`Search`] yields the candidate names. For each one, a [`Failover`] yields the server and
//! query to send until it has an [`Outcome`], which the search then handles. `E` is the caller's
//! error type for a query without a valid response.

use alloc::vec::Vec;
use core::ops::ControlFlow::{self, Break, Continue};

use crate::{Class, Data, Message, Name, Rcode, Record, ResolvConf, TextError, Type};

/// The maximum length of a CNAME chain within one response.
const MAX_CNAME_CHAIN: usize = 16;

/// The result of querying one name, or of an entire search.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome<E> {
    /// The CNAME chain from the queried name, followed by the requested records.
    Found(Vec<Record>),
    /// The name does not exist (NXDOMAIN). Holds the negative TTL in seconds.
    NoName(u32),
    /// The name has no record of the requested type. Holds the negative TTL in seconds.
    NoData(u32),
    /// No server returned an answer. Holds the index and error code of the last server that
    /// responded.
    Refused(usize, Rcode),
    /// No server responded. Holds the last error.
    NoReply(E),
}

impl<E> Outcome<E> {
    /// Combines two outcomes. Records take precedence over a failure, and a failure over a negative
    /// answer, because the failed query might have returned records.
    pub fn merge(self, other: Self) -> Self {
        use Outcome::{Found, NoData, NoName, NoReply, Refused};
        match (self, other) {
            (Found(mut records), Found(mut additional)) => {
                additional.retain(|new| {
                    let is_duplicate = |old: &Record| old.name == new.name && old.data == new.data;
                    new.kind() != Type::CNAME || !records.iter().any(is_duplicate)
                });
                records.append(&mut additional);
                Found(records)
            }
            (found @ Found(_), _) | (_, found @ Found(_)) => found,
            (NoName(first_ttl), NoName(second_ttl)) => NoName(first_ttl.min(second_ttl)),
            (NoName(first_ttl) | NoData(first_ttl), NoName(second_ttl) | NoData(second_ttl)) => {
                NoData(first_ttl.min(second_ttl))
            }
            (no_reply @ NoReply(_), _) | (_, no_reply @ NoReply(_)) => no_reply,
            (refused @ Refused(..), _) | (_, refused) => refused,
        }
    }
}

/// Iterates over the candidate names for a lookup.
#[derive(Clone, Debug)]
pub struct Search<E> {
    /// The remaining candidates in reverse order. Never empty.
    names: Vec<Name>,
    /// The name without a search domain.
    unqualified: Name,
    merged_outcome: Option<Outcome<E>>,
}

impl<E> Search<E> {
    /// Creates the search for `text`. A name with a trailing dot is the only candidate. A name with
    /// at least `ndots` dots is queried unmodified before the search domains, and any other name
    /// after them.
    pub fn new(text: &str, conf: &ResolvConf) -> Result<Self, TextError> {
        let (name, absolute) = Name::parse(text)?;
        let dot_count = name.labels().count().saturating_sub(1);
        let domains = if absolute { &[][..] } else { &conf.search };
        let first_candidate = (dot_count >= conf.ndots as usize).then(|| name.clone());
        let mut names = Vec::from_iter(first_candidate);
        for joined in domains.iter().filter_map(|domain| name.join(domain)) {
            if !names.contains(&joined) {
                names.push(joined);
            }
        }
        let skips_unqualified = conf.no_tld_query && dot_count == 0 && !names.is_empty();
        if !skips_unqualified && !names.contains(&name) {
            names.push(name.clone());
        }
        names.reverse();
        Ok(Self {
            names,
            unqualified: name,
            merged_outcome: None,
        })
    }

    /// Returns the current candidate name.
    pub fn name(&self) -> &Name {
        &self.names[self.names.len() - 1]
    }

    /// Handles the `outcome` for [`name`](Self::name), and either ends the search or advances it.
    ///
    /// As in glibc, a negative answer or SERVFAIL advances to the next candidate. Any other error
    /// code for a search domain skips the remaining domains, where the name could identify a
    /// different host. The search ends if no server responded.
    pub fn handle(&mut self, outcome: Outcome<E>) -> ControlFlow<Outcome<E>> {
        let skips_domains = matches!(outcome, Outcome::Refused(_, rcode) if rcode != Rcode::SERVFAIL)
            && *self.name() != self.unqualified;
        let outcome = match self.merged_outcome.take() {
            Some(earlier) => earlier.merge(outcome),
            None => outcome,
        };
        let mut remaining = self.names[..self.names.len() - 1].to_vec();
        remaining.retain(|name| !skips_domains || *name == self.unqualified);
        if remaining.is_empty() || matches!(outcome, Outcome::Found(_) | Outcome::NoReply(_)) {
            return Break(outcome);
        }
        self.names = remaining;
        self.merged_outcome = Some(outcome);
        Continue(())
    }
}

/// Sends one question to each server until one answers.
#[derive(Clone, Debug)]
pub struct Failover {
    query: Message,
    order: Vec<usize>,
    query_count: usize,
    max_queries: usize,
    /// The indexes of the servers that rejected EDNS.
    servers_without_edns: Vec<usize>,
    last_error_response: Option<(usize, Rcode)>,
}

impl Failover {
    /// Queries the servers whose indexes are in `order`, in up to `attempts` passes.
    ///
    /// # Panics
    ///
    /// If `order` is empty.
    pub fn new(name: Name, kind: Type, order: Vec<usize>, attempts: u32) -> Self {
        assert!(
            !order.is_empty(),
            "`order` must contain at least one server index"
        );
        Self {
            query: Message::query(name, kind),
            max_queries: order.len().saturating_mul(attempts as usize),
            order,
            query_count: 0,
            servers_without_edns: Vec::new(),
            last_error_response: None,
        }
    }

    /// Returns the index of the server to query next.
    pub fn server(&self) -> usize {
        self.order[self.query_count % self.order.len()]
    }

    /// Returns the query for [`server`](Self::server). The caller assigns the id.
    pub fn query(&self) -> Message {
        let mut query = self.query.clone();
        query
            .edns
            .take_if(|_| self.servers_without_edns.contains(&self.server()));
        query
    }

    /// Handles that server's complete response or the transport error, and either returns the
    /// outcome or advances.
    pub fn handle<E>(&mut self, reply: Result<Message, E>) -> ControlFlow<Outcome<E>> {
        let server = self.server();
        let failure = match reply {
            Ok(reply) if self.rejects_edns(&reply) => {
                self.servers_without_edns.push(server);
                return Continue(());
            }
            Ok(reply) => match self.extract_outcome(reply) {
                Ok(outcome) => return Break(outcome),
                Err(rcode) => {
                    self.last_error_response = Some((server, rcode));
                    Outcome::Refused(server, rcode)
                }
            },
            Err(error) => match self.last_error_response {
                Some((server, rcode)) => Outcome::Refused(server, rcode),
                None => Outcome::NoReply(error),
            },
        };
        self.query_count += 1;
        if self.query_count < self.max_queries {
            Continue(())
        } else {
            Break(failure)
        }
    }

    /// Returns whether `reply` indicates that the server lacks EDNS support (RFC 6891, section 7).
    fn rejects_edns(&self, reply: &Message) -> bool {
        matches!(reply.rcode, Rcode::FORMERR | Rcode::NOTIMP)
            && reply.edns.is_none()
            && !self.servers_without_edns.contains(&self.server())
    }

    /// Extracts the records on the question's CNAME chain, and discards all others.
    fn extract_outcome<E>(&self, reply: Message) -> Result<Outcome<E>, Rcode> {
        if !matches!(reply.rcode, Rcode::NOERROR | Rcode::NXDOMAIN) {
            return Err(reply.rcode);
        }
        let question = &self.query.questions[0];
        let is_requested = |record: &Record| [record.kind(), Type::ANY].contains(&question.kind);
        let (mut unmatched, mut matched, mut owner) =
            (reply.answers, Vec::new(), question.name.clone());
        unmatched.retain(|record| record.class == Class::IN);
        unmatched
            .iter_mut()
            .for_each(|record| record.ttl = effective_ttl(record));
        let is_alias = |record: &Record| record.kind() == Type::CNAME && !is_requested(record);
        while let Some(index) = unmatched
            .iter()
            .position(|record| is_alias(record) && record.name == owner)
        {
            let alias = unmatched.remove(index);
            if matched.len() == MAX_CNAME_CHAIN {
                return Err(Rcode::SERVFAIL);
            } else if let Data::Cname(target) = &alias.data {
                owner = target.clone();
            }
            matched.push(alias);
        }
        unmatched.retain(|record| record.name == owner && is_requested(record));
        if reply.rcode == Rcode::NOERROR && !unmatched.is_empty() {
            matched.append(&mut unmatched);
            return Ok(Outcome::Found(matched));
        }
        // A negative answer without an SOA record must not be cached (RFC 2308, section 5).
        let negative_ttl = reply
            .authorities
            .iter()
            .find_map(|record| match &record.data {
                Data::Soa(soa) => Some(effective_ttl(record).min(soa.minimum)),
                _ => None,
            });
        let aliases = matched.iter().map(|alias| alias.ttl);
        let seconds = aliases.fold(negative_ttl.unwrap_or(0), u32::min);
        let is_referral = negative_ttl.is_none()
            && !(reply.flags.authoritative || reply.flags.recursion_available)
            && reply
                .authorities
                .iter()
                .any(|record| record.kind() == Type::NS);
        match reply.rcode {
            Rcode::NXDOMAIN => Ok(Outcome::NoName(seconds)),
            // A referral means that the server declined to recurse.
            _ if is_referral => Err(Rcode::REFUSED),
            _ => Ok(Outcome::NoData(seconds)),
        }
    }
}

/// Returns the TTL of `record`, or 0 if its high bit is set (RFC 2181, section 8).
fn effective_ttl(record: &Record) -> u32 {
    i32::try_from(record.ttl).map_or(0, |_| record.ttl)
}
