//! A session's time zone: a name from the tz database, or a fixed offset.
//!
//! This host's tz database can be older or newer than the server's, so a name alone does not define a zone. The caller
//! loads [`ZoneRules`], and passes them in after verifying that they equal the server's.

use std::ops::Range;

use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use super::datetime::MICROS_PER_SECOND;

/// 2000-01-01 in Unix time.
pub const EPOCH_SECONDS: i64 = 946_684_800;

/// Offsets are in seconds east of Greenwich, and instants in microseconds since 2000-01-01.
#[derive(Clone, Debug)]
pub(super) enum Zone {
    Fixed(i32),
    Named(TimeZone),
}

/// This host's rules for a named zone.
#[derive(Clone, Debug)]
pub struct ZoneRules(pub(super) TimeZone);

impl ZoneRules {
    /// `None` for an unknown name, and for the two that name a file on the server's host.
    pub fn load(name: &str) -> Option<ZoneRules> {
        TimeZone::get(name).ok().filter(|_| !matches!(name, "localtime" | "posixrules")).map(ZoneRules)
    }

    /// Unix times and their offsets in seconds. Rules that agree on all of them agree everywhere: they include both
    /// sides of each transition, and every second day from before the first transition of any zone until long after
    /// each has become periodic.
    pub fn sample_offsets(&self) -> (Vec<i64>, Vec<i32>) {
        const YEARS_1800_TO_2130: Range<i64> = -5_364_662_400..5_049_129_600;
        let start = Timestamp::constant(YEARS_1800_TO_2130.start, 0);
        let transitions = self.0.following(start).map(|transition| transition.timestamp().as_second());
        let edges = transitions.take_while(|at| YEARS_1800_TO_2130.contains(at)).flat_map(|at| [at - 1, at]);
        let times = edges.chain(YEARS_1800_TO_2130.step_by(2 * 86_400));
        times.map(|at| (at, self.0.to_offset(Timestamp::constant(at, 0)).seconds())).unzip()
    }
}

impl Zone {
    pub const UTC: Zone = Zone::Fixed(0);

    /// Reads a `TimeZone` setting that has one offset at all times.
    pub fn parse_fixed(setting: &str) -> Option<Zone> {
        match setting {
            "UTC" | "Etc/UTC" | "GMT" | "Etc/GMT" => Some(Zone::UTC),
            _ => parse_posix_offset(setting).map(Zone::Fixed),
        }
    }

    pub fn offset_at(&self, instant: i64) -> Option<i32> {
        match self {
            Zone::Fixed(offset) => Some(*offset),
            Zone::Named(zone) => Some(zone.to_offset(to_jiff(instant)?).seconds()),
        }
    }

    /// The offset in force when clocks showed `local`. `None` if they skipped that time or showed it twice.
    pub fn offset_of_local(&self, local: i64) -> Option<i32> {
        match self {
            Zone::Fixed(offset) => Some(*offset),
            Zone::Named(zone) => match zone.to_ambiguous_timestamp(Offset::UTC.to_datetime(to_jiff(local)?)).offset() {
                AmbiguousOffset::Unambiguous { offset } => Some(offset.seconds()),
                _ => None,
            },
        }
    }
}

fn to_jiff(micros: i64) -> Option<Timestamp> {
    Timestamp::from_second(micros.div_euclid(MICROS_PER_SECOND) + EPOCH_SECONDS).ok()
}

/// Reads `UTC+3`, `GMT-05:00` or `<+05:30>-05:30`. POSIX counts hours west of Greenwich, so `UTC+3` prints as `-03`.
fn parse_posix_offset(setting: &str) -> Option<i32> {
    let offset = match setting.strip_prefix('<') {
        Some(quoted) => quoted.split_once('>')?.1,
        None => setting.trim_start_matches(|c: char| c.is_ascii_alphabetic()),
    };
    let mut fields = offset.strip_prefix(['+', '-']).unwrap_or(offset).split(':');
    let mut seconds = 0;
    for (unit, field) in [3600, 60, 1].into_iter().zip(&mut fields) {
        seconds += unit * i32::from(field.parse::<u8>().ok()?);
    }
    fields.next().is_none().then_some(if offset.starts_with('-') { seconds } else { -seconds })
}
