//! Parses `--memory-limit` and divides it between the engine and the caches.
//!
//! The shares sum to less than the limit. The remainder covers the program, its connections and memory that the
//! allocator retains.

use std::str::FromStr;

const MIN_LIMIT_BYTES: usize = 32 << 20;
/// What the process needs whatever the limit: its code, its threads' heaps and the buffers of a build.
const FIXED_OVERHEAD_BYTES: usize = 160 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MemoryLimit(usize);

impl MemoryLimit {
    /// For columns, dictionaries, builds and queries, which share it.
    pub fn engine_bytes(self) -> usize {
        (self.0 / 4 * 3).saturating_sub(FIXED_OVERHEAD_BYTES).max(self.0 / 4)
    }

    pub fn result_cache_bytes(self) -> usize {
        self.0 / 16
    }

    /// For the values of expressions that the upstream has evaluated.
    pub fn expression_cache_bytes(self) -> usize {
        self.0 / 64
    }

    pub fn plan_cache_bytes(self) -> usize {
        self.0 / 64
    }
}

impl FromStr for MemoryLimit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = parse_size(text)? as usize;
        if bytes < MIN_LIMIT_BYTES { Err("the gateway needs at least 32MB") } else { Ok(MemoryLimit(bytes)) }
    }
}

/// Units are powers of 1,024, as PostgreSQL's are. A number alone is bytes.
pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    const MALFORMED: &str = "write a size such as 2GB or 512MB";
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = match unit.trim_end_matches('b').trim_end_matches('i') {
        "" => 0,
        "k" => 1,
        "m" => 2,
        "g" => 3,
        "t" => 4,
        _ => return Err(MALFORMED),
    };
    let number = number.trim().parse::<f64>().ok().filter(|&number| number > 0.0).ok_or(MALFORMED)?;
    Ok(((number * 1024f64.powi(power)) as u64).min(1 << 60))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_may_be_spelled_in_the_usual_ways() {
        for text in ["2GB", "2g", " 2 GiB ", "2Gi", "2048MB", "2097152kB", "2147483648", "0.001953125TB"] {
            assert_eq!(text.parse(), Ok(MemoryLimit(2 << 30)), "{text}");
        }
        for text in ["", "GB", "2 pages", "-2GB", "2", "31MB", "nan", "2,5GB"] {
            assert!(text.parse::<MemoryLimit>().is_err(), "{text}");
        }
    }
}
