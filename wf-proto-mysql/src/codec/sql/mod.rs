//! Lexical analysis of SQL: placeholders, and what a statement may do to its session.
//!
//! The effects only decide when a client asks the server about a session or resets it, so an
//! uncertain case reports the greater effect. The exception is [`StatementEffects::ENDS_LOCKED`],
//! for which a statement is rejected.

mod keywords;
mod tokens;

use self::keywords::{BUILT_INS, HISTORY_FUNCTIONS, STATELESS_VERBS, WRITE_VERBS};
use self::tokens::{Tokens, is_word_byte};

bitflags::bitflags! {
    /// What SQL text may do to its session, or read from it.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct StatementEffects: u16 {
        /// It uses or creates session state, such as a variable, a lock or a temporary table.
        const CHANGES_STATE = 1;
        /// It is a `USE` statement.
        const CHANGES_DATABASE = 1 << 1;
        /// It reads the outcome of earlier statements, as `LAST_INSERT_ID()` does.
        const READS_HISTORY = 1 << 2;
        /// It may call a stored routine, or run SQL that is not in the text.
        const CALLS_ROUTINE = 1 << 3;
        /// It may read a table or a view.
        const READS_TABLES = 1 << 4;
        /// It writes rows, which may run triggers and column defaults.
        const WRITES_TABLES = 1 << 5;
        /// It takes the next value of a MariaDB sequence.
        const ADVANCES_SEQUENCE = 1 << 6;
        /// It reads the value that the session last took from a MariaDB sequence.
        const READS_SEQUENCE = 1 << 7;
        /// It may commit the open transaction, explicitly or implicitly.
        const MAY_COMMIT = 1 << 8;
        /// Its last statement takes a lock that only later statements could use.
        const ENDS_LOCKED = 1 << 9;
    }
}

/// Returns the effects of `sql`, which may contain several statements.
pub fn analyze_effects(sql: &[u8]) -> StatementEffects {
    let effects = Analyzer::run(Tokens::new(sql, true));
    if memchr::memchr(b'\\', sql).is_none() {
        return effects;
    }
    // Where a string ends depends on the server's SQL mode, so both tokenizations count.
    let unescaped_effects = Analyzer::run(Tokens::new(sql, false));
    (effects | unescaped_effects)
        .difference((effects ^ unescaped_effects) & StatementEffects::ENDS_LOCKED)
}

/// Returns the number of `?` outside strings, quoted identifiers and comments.
pub fn count_placeholders(sql: &[u8]) -> usize {
    Tokens::new(sql, true).filter(|token| token == b"?").count()
}

/// Returns the first token outside comments.
pub fn first_token(sql: &[u8]) -> Option<&[u8]> {
    Tokens::new(sql, true).next()
}

#[derive(Clone, Copy, Default)]
struct Token<'a>(&'a [u8]);

impl Token<'_> {
    #[inline]
    fn is(self, keyword: &str) -> bool {
        self.0.eq_ignore_ascii_case(keyword.as_bytes())
    }

    #[inline]
    fn is_any(self, keywords: &[&str]) -> bool {
        keywords.iter().any(|keyword| self.is(keyword))
    }

    fn is_identifier(self) -> bool {
        self.0
            .first()
            .is_some_and(|byte| is_word_byte(byte) || matches!(byte, b'`' | b'"'))
    }
}

/// The kind of dotted name that the previous token is a part of.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum NameContext {
    #[default]
    None,
    /// After `INTO`, where a `(` opens a column list and is no call.
    Table,
    /// After `@@`.
    SystemVariable,
}

#[derive(Default)]
struct Analyzer<'a> {
    effects: StatementEffects,
    /// The first word of the current statement.
    verb: Option<Token<'a>>,
    previous: Token<'a>,
    before_previous: Token<'a>,
    context: NameContext,
}

impl<'a> Analyzer<'a> {
    fn run(tokens: Tokens<'a>) -> StatementEffects {
        let mut analyzer = Self::default();
        for token in tokens.map(Token) {
            match analyzer.verb {
                _ if token.is(";") => analyzer.verb = None,
                None if token.is("(") => {}
                None => analyzer.start_statement(token),
                Some(verb) if token.is("(") => analyzer.handle_parenthesis(verb),
                Some(verb) => analyzer.handle_token(verb, token),
            }
            analyzer.advance(token);
        }
        analyzer.effects
    }

    fn start_statement(&mut self, verb: Token<'a>) {
        use StatementEffects as Effects;
        self.verb = Some(verb);
        self.effects.remove(Effects::ENDS_LOCKED);
        self.effects |= match verb {
            _ if verb.is_any(STATELESS_VERBS) => Effects::empty(),
            _ if verb.is_any(WRITE_VERBS) => Effects::WRITES_TABLES,
            _ if verb.is_any(&["BEGIN", "START", "COMMIT"]) => Effects::MAY_COMMIT,
            _ if verb.is("USE") => Effects::CHANGES_STATE | Effects::CHANGES_DATABASE,
            _ if verb.is("LOCK") => {
                Effects::CHANGES_STATE | Effects::MAY_COMMIT | Effects::ENDS_LOCKED
            }
            _ if verb.is_any(&["CALL", "EXECUTE"]) => {
                Effects::CHANGES_STATE | Effects::MAY_COMMIT | Effects::CALLS_ROUTINE
            }
            _ => Effects::CHANGES_STATE | Effects::MAY_COMMIT,
        };
    }

    fn handle_parenthesis(&mut self, verb: Token<'_>) {
        use StatementEffects as Effects;
        let name = self.previous;
        if self.context == NameContext::Table || !name.is_identifier() {
            return;
        }
        if self.before_previous.is(".") {
            self.effects |= Effects::CALLS_ROUTINE;
        } else if name.is("NEXTVAL") {
            self.effects |= Effects::ADVANCES_SEQUENCE;
        } else if name.is("LASTVAL") {
            self.effects |= Effects::READS_SEQUENCE;
        } else if name.is_any(HISTORY_FUNCTIONS) {
            self.effects |= Effects::READS_HISTORY;
        } else if !keywords::contains(BUILT_INS, name.0) {
            self.effects |= Effects::CALLS_ROUTINE;
            if name.is("GET_LOCK") {
                self.effects |= Effects::CHANGES_STATE;
                // In DDL the call is only stored, and beside a write it guards that write.
                self.effects.set(
                    Effects::ENDS_LOCKED,
                    verb.is_any(&["SELECT", "DO", "SET", "WITH"]),
                );
            } else if name.is_any(&["RELEASE_LOCK", "RELEASE_ALL_LOCKS"]) {
                self.effects.remove(Effects::ENDS_LOCKED);
            }
        }
    }

    fn handle_token(&mut self, verb: Token<'_>, token: Token<'_>) {
        use StatementEffects as Effects;
        let previous = self.previous;
        self.effects |= match token {
            _ if token.is("@") => Effects::CHANGES_STATE,
            // MariaDB's anonymous block, `BEGIN NOT ATOMIC`.
            _ if token.is("ATOMIC") => Effects::CHANGES_STATE | Effects::CALLS_ROUTINE,
            _ if token.is_any(&["FROM", "TABLE"]) => Effects::READS_TABLES,
            _ if verb.is("WITH") && token.is_any(WRITE_VERBS) => Effects::WRITES_TABLES,
            _ if token.is("VALUE") && previous.is("NEXT")
                || token.is("NEXTVAL") && previous.is(".") =>
            {
                Effects::ADVANCES_SEQUENCE
            }
            _ if token.is("VALUE") && previous.is("PREVIOUS")
                || token.is("CURRVAL") && previous.is(".") =>
            {
                Effects::READS_SEQUENCE
            }
            _ if verb.is("FLUSH")
                && (token.is("LOCK") && previous.is("READ")
                    || token.is("EXPORT") && previous.is("FOR")) =>
            {
                Effects::ENDS_LOCKED
            }
            // Outside these contexts, such a word is most likely a column name.
            _ if self.context == NameContext::SystemVariable && token.is_any(HISTORY_FUNCTIONS)
                || verb.is("SHOW") && token.is_any(&["WARNINGS", "ERRORS"])
                || verb.is("GET") && token.is("DIAGNOSTICS") =>
            {
                Effects::READS_HISTORY
            }
            _ => Effects::empty(),
        };
    }

    fn advance(&mut self, token: Token<'a>) {
        let continues_name = token.is(".") || self.previous.is_any(&[".", "INTO", "@@"]);
        self.context = match token {
            _ if token.is("INTO") => NameContext::Table,
            _ if token.is("@@") => NameContext::SystemVariable,
            _ if continues_name => self.context,
            _ => NameContext::None,
        };
        self.before_previous = self.previous;
        self.previous = token;
    }
}
