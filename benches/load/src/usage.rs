//! Processor time and memory of a process, as Linux accounts for them.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};

/// The user and system time of the broker and of this process, over all their threads.
#[derive(Clone, Copy)]
pub(crate) struct Cpu {
    pub(crate) broker: Option<Duration>,
    pub(crate) generator: Duration,
}

impl Cpu {
    pub(crate) fn read(broker: Option<u32>) -> Result<Self> {
        let generator = clock_gettime(ClockId::ProcessCPUTime).try_into()?;
        Ok(Self { broker: broker.map(cpu_time).transpose()?, generator })
    }

    pub(crate) fn since(self, earlier: Self) -> Self {
        let broker = self.broker.zip(earlier.broker).map(|(now, then)| now - then);
        Self { broker, generator: self.generator - earlier.generator }
    }
}

fn cpu_time(pid: u32) -> Result<Duration> {
    let ticks = cpu_ticks(&read(pid, "stat")?).context("cannot find the processor time in /proc")?;
    Ok(Duration::from_secs(ticks) / u32::try_from(rustix::param::clock_ticks_per_second())?)
}

/// Adds fields 14 and 15 of `/proc/PID/stat`. Field 2 is the process's name, which may hold spaces and
/// brackets.
fn cpu_ticks(stat: &str) -> Option<u64> {
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace().skip(11).map(str::parse::<u64>);
    Some(fields.next()?.ok()? + fields.next()?.ok()?)
}

/// The most that the process has had resident since it started.
pub(crate) fn peak_resident_kib(pid: u32) -> Result<u64> {
    let status = read(pid, "status")?;
    let value =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")?.trim().parse().ok());
    value.context("cannot find the peak resident size in /proc")
}

fn read(pid: u32, file: &str) -> Result<String> {
    let path = format!("/proc/{pid}/{file}");
    fs::read_to_string(&path).with_context(|| format!("cannot read {path}, which --pid needs"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn user_and_system_time_are_found_behind_an_awkward_name() {
        assert_eq!(cpu_ticks("42 (a) b) S 1 42 42 0 -1 4194304 81 0 0 0 700 31 5 6 20 0 1 0"), Some(731));
    }
}
