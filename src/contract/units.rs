//! Lengths of time and sizes, as people write them.

use std::time::Duration;

/// Reads `500ms`, `30s`, `10m`, `1h30m` or `2d`.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    const MAX_DURATION: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);
    let duration =
        humantime::parse_duration(text).ok().filter(|duration| *duration <= MAX_DURATION);
    duration.ok_or("write a number and a unit, as in `500ms`, `30s`, `10m` or `1h30m`")
}

/// Reads `512MiB`, `4GiB`, `1.5GB` or a number of bytes.
pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    let size = text.parse::<bytesize::ByteSize>().ok().filter(|size| size.as_u64() > 0);
    size.map(|size| size.as_u64()).ok_or("write a number and a unit, as in `512MiB` or `4GiB`")
}
