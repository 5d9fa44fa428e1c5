//! The two ends of a link.

use super::composite::{choice, composite, one_of};
use super::{Fields, Outcome, Symbol};

one_of! {
    pub enum TargetKind = "a target or a coordinator" {
        Node(Target),
        Coordinator(Coordinator),
    }
}

composite! {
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

    pub struct Target = 0x29 {
        address: Option<String>,
        durable: Durability,
        expiry_policy: Option<Symbol>,
        timeout: Option<u32>,
        dynamic: bool,
        dynamic_node_properties: Fields,
        capabilities: Vec<Symbol>,
    }

    pub struct Coordinator = 0x30 {
        capabilities: Vec<Symbol>,
    }
}

choice! {
    pub enum Durability: u32 = "0, 1 or 2", absent Some(Self::None);
    #[default]
    None = 0,
    Configuration = 1,
    UnsettledState = 2,
}
