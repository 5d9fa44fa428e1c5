//! A run's figures, as a line for people or as JSON.

use std::fmt;
use std::time::Duration;

use serde_json::{Map, Value};

use crate::driver::Measurement;

/// The figures of one run, in the order in which they are printed.
pub(crate) struct Report {
    workload: String,
    protocol: &'static str,
    figures: Vec<Figure>,
}

/// One named measurement.
struct Figure {
    name: String,
    unit: Unit,
    value: f64,
}

/// The unit of a figure.
#[derive(Clone, Copy)]
pub(crate) enum Unit {
    Count,
    PerSecond,
    Milliseconds,
    MicrosecondsEach,
    Mebibytes,
}

impl Unit {
    /// The suffix of the JSON key, the suffix in text, and the number of decimals in text.
    fn spelling(self) -> (&'static str, &'static str, usize) {
        match self {
            Self::Count => ("", "", 0),
            Self::PerSecond => ("_per_s", "/s", 0),
            Self::Milliseconds => ("_ms", " ms", 2),
            Self::MicrosecondsEach => ("_us", " µs each", 2),
            Self::Mebibytes => ("_mib", " MiB", 0),
        }
    }
}

impl Report {
    pub(crate) fn new(workload: String, protocol: &'static str) -> Self {
        Self { workload, protocol, figures: Vec::new() }
    }

    pub(crate) fn add(&mut self, name: impl Into<String>, value: f64, unit: Unit) {
        self.figures.push(Figure { name: name.into(), unit, value });
    }

    pub(crate) fn add_rate(&mut self, name: &str, measurement: &Measurement) {
        self.add(name, measurement.rate(), Unit::PerSecond);
    }

    pub(crate) fn add_latency(&mut self, name: &str, measurement: &Measurement) {
        for (label, quantile) in [("p50", 0.5), ("p99", 0.99), ("max", 1.0)] {
            let micros = measurement.latency.value_at_quantile(quantile);
            self.add(format!("{name} {label}"), micros as f64 / 1000.0, Unit::Milliseconds);
        }
    }

    /// Adds the number of messages, and the CPU time per message summed over all `phases`.
    pub(crate) fn add_cost(&mut self, phases: &[&Measurement]) {
        let messages = phases[0].messages as f64;
        let each = |total: Duration| total.as_secs_f64() * 1e6 / messages;
        self.add("messages", messages, Unit::Count);
        self.add(
            "generator cpu",
            each(phases.iter().map(|phase| phase.cpu.generator).sum()),
            Unit::MicrosecondsEach,
        );
        if let Some(total) = phases.iter().map(|phase| phase.cpu.broker).sum() {
            self.add("broker cpu", each(total), Unit::MicrosecondsEach);
        }
    }

    pub(crate) fn json(&self) -> Value {
        let mut object = Map::new();
        object.insert("workload".into(), self.workload.as_str().into());
        object.insert("protocol".into(), self.protocol.into());
        for Figure { name, unit, value } in &self.figures {
            let value = if matches!(unit, Unit::Count) { (*value as u64).into() } else { (*value).into() };
            object.insert(name.replace(' ', "_") + unit.spelling().0, value);
        }
        object.into()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} over {}", self.workload, self.protocol)?;
        for (nth, Figure { name, unit, value }) in self.figures.iter().enumerate() {
            let (_, ending, decimals) = unit.spelling();
            write!(f, "{} {name} {value:.decimals$}{ending}", if nth == 0 { ':' } else { ',' })?;
        }
        Ok(())
    }
}
