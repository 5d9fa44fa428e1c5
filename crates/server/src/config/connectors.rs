//! The tables that are connectors, taken together.

use std::collections::BTreeSet;
use std::sync::Arc;

use belfry_connectors::{Connector, FileSource, Identity};
use toml::Spanned;

use super::Config;

/// A connector, and where its table begins in the file.
type Placed = (usize, Arc<dyn Connector>);

/// Its place in the file, and what is wrong there.
type Fault = (usize, String);

fn placed<C: Connector + Clone + 'static>(table: &Spanned<C>) -> Placed {
    (table.span().start, Arc::new(table.get_ref().clone()))
}

impl Config {
    pub(crate) fn connectors(&self) -> impl Iterator<Item = Arc<dyn Connector>> {
        self.placed_connectors()
            .expect("they were checked when the file was read")
            .into_iter()
            .map(|(_, connector)| connector)
    }

    pub fn file_sources(&self) -> impl Iterator<Item = &FileSource> {
        self.file_sources.iter().map(Spanned::get_ref)
    }

    pub fn max_message_size(&self) -> usize {
        self.limits.max_message_size
    }

    fn placed_connectors(&self) -> Result<Vec<Placed>, Fault> {
        let mut all: Vec<Placed> = self.forwarders.iter().map(placed).collect();
        all.extend(self.file_sources.iter().map(placed));
        let public_url = self.public_url.as_ref().map(|url| url.text.as_str());
        for (index, table) in self.alerts.iter().enumerate() {
            let (place, earlier) = (table.span().start, self.alerts[..index].iter().map(Spanned::get_ref));
            let alert = table.get_ref().connector(earlier, self.smtp.as_ref(), public_url);
            all.push((place, Arc::new(alert.map_err(|reason| (place, reason.to_owned()))?)));
        }
        all.sort_by_key(|(place, _)| *place);
        Ok(all)
    }

    pub(super) fn check_connectors(&self) -> Result<(), Fault> {
        let (hosts, mut names) = (self.virtual_hosts(), BTreeSet::new());
        for (place, connector) in self.placed_connectors()? {
            let Identity { kind, name, vhost, .. } = connector.identity();
            if !hosts.iter().any(|host| host.as_str() == &*vhost) {
                let advice = "add it to virtual_hosts, or leave vhost out";
                return Err((place, format!("{kind} {name:?} names the unknown vhost {vhost:?}; {advice}")));
            }
            if !names.insert(name.clone()) {
                return Err((place, format!("another connector is named {name:?}; each needs its own name")));
            }
        }
        Ok(())
    }
}
