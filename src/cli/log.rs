//! `PINFOLD_LOG`, which shows on standard error how each sandbox is put together.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

pub fn start() -> Result<(), String> {
    let Some(value) = std::env::var_os("PINFOLD_LOG").filter(|value| !value.is_empty()) else {
        return Ok(());
    };
    let level: LevelFilter = (value.to_str().and_then(|value| value.parse().ok()))
        .ok_or("PINFOLD_LOG must be one of off, error, warn, info, debug and trace")?;
    let lines = tracing_subscriber::fmt().with_max_level(level).with_writer(std::io::stderr);
    // A dependency's lines could hold a value, such as a tool call's input.
    let own = Targets::new().with_target("pinfold", level);
    let subscriber = lines.with_target(false).finish().with(own);
    tracing::subscriber::set_global_default(subscriber).map_err(|error| error.to_string())
}
