//! The optional parts of the traits, and how an engine says which of them it has.

use std::fmt;

/// A group of methods that an engine may leave at their defaults, which fail with
/// [`Error::Unsupported`](crate::Error::Unsupported).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Capability {
    /// [`TableEngine::locate_tier`](crate::TableEngine::locate_tier), `probe_tier`,
    /// [`Table::move_to_tier`](crate::Table::move_to_tier), `recall` and `adopt`.
    ColdTier,
    /// [`Table::hold`](crate::Table::hold) and `release`.
    Holds,
    /// [`Table::expiries`](crate::Table::expiries) and `undo`.
    Undo,
    /// [`Table::scrub`](crate::Table::scrub), `erase` and `remains`.
    Erasure,
    /// [`Table::inspect`](crate::Table::inspect).
    Inspection,
    /// [`Table::set_gate`](crate::Table::set_gate). Its default cannot fail, and ignores the gate. lake then checks the
    /// gate only between steps.
    Gate,
    /// [`Table::changes_since`](crate::Table::changes_since), `scrub_has_lasted`,
    /// [`Snapshot::serial`](crate::Snapshot::serial) and [`Facts::last_scrub`](crate::Facts::last_scrub). Without it,
    /// erasure notices neither a restore nor the rows that other programs delete.
    History,
    /// [`Table::find`](crate::Table::find), `forget`, `traces` and `undo_except`. It needs [`Capability::Erasure`].
    Forget,
    /// [`Table::set_row_rules`](crate::Table::set_row_rules), `check_filter`, `due_times`, `expired_shares` and
    /// `find_held`, and [`Part::shares`](crate::Part::shares).
    Rules,
}

impl Capability {
    /// Every capability that this version of the crate knows.
    pub const ALL: &[Self] = &[
        Self::ColdTier,
        Self::Holds,
        Self::Undo,
        Self::Erasure,
        Self::Inspection,
        Self::Gate,
        Self::History,
        Self::Forget,
        Self::Rules,
    ];
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ColdTier => "a cold tier",
            Self::Holds => "holds",
            Self::Undo => "undo",
            Self::Erasure => "erasure",
            Self::Inspection => "inspection",
            Self::Gate => "a gate",
            Self::History => "reading a table's history",
            Self::Forget => "deleting rows by value",
            Self::Rules => "rules, filters and caps",
        })
    }
}

/// An engine's answer to [`TableEngine::supports`](crate::TableEngine::supports).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Support {
    /// The engine implements every method of the capability, and the conformance suite checks them.
    Yes,
    /// The engine implements none of them, so lake refuses a setting that would need them.
    No,
    /// The engine does not say. lake accepts the setting, calls the methods, and reports any failure then.
    #[default]
    Unknown,
}
