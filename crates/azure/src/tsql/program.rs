//! A compiled batch: a flat list of instructions, with jumps for its blocks and loops.

use super::bind::Bound;
use super::callee::Callee;
use super::tree::Node;
use super::types::Type;

pub struct Program {
    pub instructions: Vec<Instruction>,
    /// The type of each. Parameters come first.
    pub variables: Vec<Type>,
    /// The instruction that each label stands for.
    pub labels: Vec<usize>,
}

pub type Label = usize;

pub struct Instruction {
    pub action: Action,
    pub line: u32,
    /// The `CATCH` that gets its errors.
    pub guarded_by: Option<Label>,
    /// The `CATCH` that it is in, whose error `ERROR_MESSAGE()` and its kin tell of.
    pub handles: Option<Label>,
}

pub enum Action {
    Jump(Label),
    /// Goes on if the condition holds. If it can't be computed, neither branch is taken.
    Test {
        condition: Node,
        otherwise: Label,
        end: Label,
    },
    Return,
    Assign {
        variable: usize,
        value: Node,
    },
    Select(Box<Bound>),
    Print(Node),
    /// The message, severity and state, and then what the message's `%` stand for.
    Raise(Vec<Node>),
    /// The number, message and state. With none it throws the caught error again.
    Throw(Vec<Node>),
    Wait {
        time: Node,
        is_delay: bool,
    },
    Call {
        callee: Callee,
        arguments: Vec<Passed>,
        status: Option<usize>,
    },
    Use(String),
    Set(Vec<Switch>, bool),
    Credential(Credential),
    MasterKey,
    Transaction(TransactionStep),
    Cursor(String, CursorStep),
}

pub struct Passed {
    pub name: Option<String>,
    /// `None` for `DEFAULT`.
    pub value: Option<Node>,
    /// The variable that gets the parameter's value back.
    pub output: Option<usize>,
}

/// The options that change anything.
#[derive(Clone, Copy)]
pub enum Switch {
    NoCount,
    AbortOnError,
    ImplicitTransactions,
    QuotedIdentifier,
}

pub enum Credential {
    Put { name: String, is_new: bool, identity: String, secret: Option<String> },
    Drop(String),
}

#[derive(Clone, Copy)]
pub enum TransactionStep {
    Begin,
    Commit,
    Rollback,
}

pub enum CursorStep {
    Declare { query: Box<Bound>, is_local: bool },
    Open,
    Fetch(Vec<usize>),
    Close,
    Deallocate,
}
