//! Sources and targets: the two ends of a link.

use super::composite::{choice, composite, one_of};
use super::{Fields, Outcome, Symbol};

one_of! {
    /// What an attach may have as its target.
    pub enum TargetKind = "a target or a coordinator" {
        Node(Target),
        Coordinator(Coordinator),
    }
}

composite! {
    /// Where a link's messages come from.
    pub struct Source = 0x28 {
        address: Option<String>,
        durable: Durability,
        expiry_policy: Option<Symbol>,
        timeout: Option<u32>,
        dynamic: bool,
        dynamic_node_properties: Fields,
        distribution_mode: Option<Symbol>,
        filter: Fields,
        default_outcome: Option<Outcome>,
        outcomes: Vec<Symbol>,
        capabilities: Vec<Symbol>,
    }

    /// Where a link's messages go.
    pub struct Target = 0x29 {
        address: Option<String>,
        durable: Durability,
        expiry_policy: Option<Symbol>,
        timeout: Option<u32>,
        dynamic: bool,
        dynamic_node_properties: Fields,
        capabilities: Vec<Symbol>,
    }

    /// The target of a link that controls transactions.
    pub struct Coordinator = 0x30 {
        capabilities: Vec<Symbol>,
    }
}

choice! {
    /// How much of a terminus is kept while its link is detached.
    pub enum Durability: u32 = "0, 1 or 2", absent Some(Self::None);
    #[default]
    None = 0,
    Configuration = 1,
    UnsettledState = 2,
}
